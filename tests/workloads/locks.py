"""A thread keeps a lock in hold_table(), two want it in want_table(), and four wait for work."""

import queue
import threading
import time

TABLE_LOCK, WORK = threading.Lock(), queue.Queue()


def hold_table():
    while True:
        with TABLE_LOCK:
            time.sleep(0.02)
        time.sleep(0.002)


def want_table():
    while True:
        with TABLE_LOCK:
            pass
        time.sleep(0.002)


def await_work():
    while True:
        WORK.get()


for function in [hold_table] + [want_table] * 2 + [await_work] * 4:
    threading.Thread(target=function).start()
print("ready", flush=True)
while True:
    WORK.put(None)
    time.sleep(0.05)
