#!/bin/bash
# workloads.sh SHARES SECONDS: keeps three programs busy at once, each for that much CPU time.
set -eu
shares=$1 seconds=$2

# Spends 60, 30 and 10 percent of its time in three functions, which the report should show.
"$shares" "$seconds" &

# Counts and sorts words.
perl -e '
    while ((times)[0] < $ARGV[0]) {
        my %count;
        $count{$_}++ for join(" ", map { int rand 5000 } 1 .. 20000) =~ /(\w+)/g;
        my @ranked = sort { $count{$b} <=> $count{$a} or $a cmp $b } keys %count;
    }' "$seconds" &

# Follows Collatz sequences. Field 14 of /proc/PID/stat is user time, in hundredths of a second.
# shellcheck disable=SC2016 # the inner shell expands these
bash -c '
    while read -r -a stat </proc/$$/stat && ((stat[13] < $1 * 100)); do
        for ((start = 1; start < 100; start++)); do
            for ((n = start; n > 1; n = n % 2 ? 3 * n + 1 : n / 2)); do :; done
        done
    done' bash "$seconds" &

wait
