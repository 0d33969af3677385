"""shop.py MODE [SECONDS]: Python whose profile is known. It says "ready" once it is at work."""

import asyncio
import ctypes
import gc
import os
import sys
import threading
import time
import zlib

END = time.monotonic() + float(sys.argv[2] if len(sys.argv) > 2 else 600)


def spin(rounds):
    total = 1
    for step in range(rounds):
        total = ((total * 31 + step) % 65521 * 17 + step * step) % 32749  # the hottest line
    return total


class Cart:
    def parse(self):
        return spin(5000)

    @staticmethod
    def price():
        return spin(3000)

    @property
    def größe(self):
        return spin(2000)


def repeat(work):
    """A pause of random length keeps the work out of step with the samples."""
    while time.monotonic() < END:
        work()
        for _ in range(10 * os.urandom(1)[0]):
            pass


def shares():
    cart = Cart()
    repeat(lambda: (cart.parse(), cart.price(), cart.größe))


def produce():
    while True:
        yield spin(2000)


def generators():
    repeat(produce().__next__)


async def fetch():
    await asyncio.sleep(0)
    return spin(5000)


async def serve():
    while time.monotonic() < END:
        await fetch()


def coroutines():
    asyncio.run(serve())


def compress(data=os.urandom(100000)):
    return zlib.compress(data)


def threads():
    """One runs in C without the GIL, while the other holds it."""
    threading.Thread(target=repeat, args=(compress,), daemon=True).start()
    repeat(Cart.price)


def forks():
    while time.monotonic() < END:
        if os.fork() == 0:
            for _ in range(100):
                Cart.price()
            os._exit(0)
        os.wait()


def compare(*_):
    return spin(1000) % 3 - 1


def callbacks():
    order = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    library = ctypes.CDLL(None)
    repeat(lambda: library.qsort((ctypes.c_int * 8)(), 8, 4, order))


def descend(depth):
    return descend(depth - 1) if depth else spin(20000)


def recursion():
    repeat(lambda: descend(100))


def garbage():
    kept = [[number] for number in range(100000)]
    repeat(gc.collect)
    return kept


def waits():
    def nap():
        time.sleep(0.02)

    threading.Thread(target=repeat, args=(nap,), daemon=True).start()
    repeat(threading.Event().wait)


def even_caller(function):
    function()


def odd_caller(function):
    function()


def churn():
    """Each function is made, runs once and is freed. Its name says which caller it must have."""
    number = 0
    while time.monotonic() < END:
        number += 1
        kind = "odd" if number % 3 else "even"
        scope = {"spin": spin}
        source = f"def {kind}_{number % 100:02}(): return spin({number % 7 * 20000})"
        exec(compile(source, f"made_{number:06}_{kind}.py", "exec"), scope)
        (odd_caller if number % 3 else even_caller)(scope.pop(f"{kind}_{number % 100:02}"))


print("ready", flush=True)
globals()[sys.argv[1]]()
