// Burns CPU in leaf, called by outer, and says "warm" once both have been compiled.

/** @param {number} sum */
function leaf(sum) {
    for (let i = 0; i < 100000; i++) sum = (sum * 31 + i) | 0;
    return sum;
}

function outer() {
    let sum = 0;
    for (let i = 0; i < 100; i++) sum = leaf(sum);
    return sum;
}

for (let round = 0; ; round++) {
    outer();
    if (round === 10) console.log("warm");
}
