#include "report/analysis/significance.h"

#include <math.h>

#define MOST_DEGREES 200

/* The two-proportion z-test, with Yates's correction for rows of a few samples. */
bool shift_is_noise(double share_before, uint64_t samples_before, double share_after,
                    uint64_t samples_after)
{
    double before = (double)samples_before, after = (double)samples_after;

    if (!samples_before || !samples_after)
        return true;

    double pooled = (share_before * before + share_after * after) / (before + after);
    double grain = 1 / before + 1 / after;

    return fabs(share_after - share_before) - grain / 2 <=
           SIGNIFICANCE * sqrt(MAX(pooled * (1 - pooled), 0) * grain);
}

/* The upper tail of Student's distribution, which for whole degrees of freedom is a finite series.
 */
static double student_tail(double t, int degrees)
{
    double angle = atan(t / sqrt(degrees)), cosine = cos(angle), sum = 0;
    bool is_odd = degrees % 2;
    double term = is_odd ? cosine : 1;

    for (int power = is_odd; power <= degrees - 2; power += 2) {
        sum += term;
        term *= cosine * cosine * (power + 1) / (power + 2);
    }
    return (1 - (is_odd ? M_2_PI * (angle + sin(angle) * sum) : sin(angle) * sum)) / 2;
}

double chance_between_runs(struct run_mean before, struct run_mean after)
{
    const struct run_mean *most = before.run_count > after.run_count ? &before : &after;
    double variance = before.variance + after.variance, degrees = (double)most->run_count - 1;

    if (MIN(before.run_count, after.run_count) < 2)
        variance = most->variance * ((double)most->run_count + 1);
    else if (variance > 0)
        degrees = variance * variance /
                  (before.variance * before.variance / ((double)before.run_count - 1) +
                   after.variance * after.variance / ((double)after.run_count - 1));
    if (most->run_count < 2 || variance <= 0)
        return 0;
    return student_tail(fabs(after.mean - before.mean) / sqrt(variance),
                        (int)MIN(round(degrees), MOST_DEGREES));
}
