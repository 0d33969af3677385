import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;

/** A thread keeps a lock in holdTable(), two want it in wantTable(), and four wait for work. */
public class Locks {
    static final ReentrantLock TABLE_LOCK = new ReentrantLock();
    static boolean usesMonitor;

    static void pause(int milliseconds) {
        try {
            Thread.sleep(milliseconds);
        } catch (InterruptedException interruption) {
            throw new IllegalStateException(interruption);
        }
    }

    static void holdTable() {
        for (;; pause(5)) {
            if (usesMonitor) {
                synchronized (TABLE_LOCK) {
                    pause(20);
                }
            } else {
                TABLE_LOCK.lock();
                pause(20);
                TABLE_LOCK.unlock();
            }
        }
    }

    static void wantTable() {
        for (;; pause(2)) {
            if (usesMonitor) {
                synchronized (TABLE_LOCK) {
                    Thread.onSpinWait();
                }
            } else {
                TABLE_LOCK.lock();
                TABLE_LOCK.unlock();
            }
        }
    }

    public static void main(String[] words) {
        ExecutorService pool = Executors.newFixedThreadPool(4);

        usesMonitor = words[0].equals("monitor");
        new Thread(Locks::holdTable, "holder").start();
        new Thread(Locks::wantTable, "waiter").start();
        new Thread(Locks::wantTable, "waiter").start();
        System.out.println("ready");
        for (;; pause(50))
            pool.execute(Thread::onSpinWait);
    }
}
