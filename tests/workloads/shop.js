// shop.js MODE [SECONDS]: JavaScript whose profile is known. It says "ready" once it is at work.
const fs = require("fs");

const end = Date.now() + 1000 * (process.argv[3] ?? 600);
let sink = 0;

function spin(rounds) {
  let total = sink | 1;
  while (rounds-- > 0) total = (total * 31 + rounds) % 65521; // the hottest line
  return total;
}

class Cart {
  parse() {
    return spin(50000);
  }
  static price() {
    return spin(30000);
  }
  get größe() {
    return spin(20000);
  }
}

// A pause of random length keeps the work out of step with the samples.
function repeat(work) {
  while (Date.now() < end) {
    sink = (sink + work()) % 1000;
    while (Math.random() > 0.002);
  }
}

function descend(depth) {
  return depth ? descend(depth - 1) + 1 : spin(100000);
}

function calledBack() {
  return spin(50000);
}

function evenCaller(made) {
  for (let i = 0; i < 20000; i++) sink = made(spin, [i]);
}

function oddCaller(made) {
  for (let i = 0; i < 20000; i++) sink = made(spin, [i]);
}

const modes = {
  shares() {
    const cart = new Cart();
    repeat(() => cart.parse() + Cart.price() + cart.größe);
  },
  recursion() {
    repeat(() => descend(100));
  },
  callbacks() {
    const { throughC } = require("./through_c.node");
    repeat(() => throughC(calledBack));
  },
  garbage() {
    const kept = Array.from({ length: 300000 }, (_, i) => [i]);
    repeat(() => globalThis.gc() ?? kept.length);
  },
  waits() {
    const cell = new Int32Array(new SharedArrayBuffer(4));
    repeat(function nap() {
      return Atomics.wait(cell, 0, 0, 20).length;
    });
  },
  // Each function is made, compiled and collected. Its name says which caller it must have.
  churn() {
    for (let number = 0; Date.now() < end; number++) {
      const name = `${number % 3 ? "odd" : "even"}_${number}`;
      const made = new Function(
        `return function ${name}(spin, x) { return spin(60 + x.length); }`,
      )();
      (number % 3 ? oddCaller : evenCaller)(made);
      if (number % 4 === 0) globalThis.gc();
    }
  },
};

fs.writeSync(1, "ready\n");
modes[process.argv[2]]();
