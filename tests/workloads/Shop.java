import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.function.LongSupplier;

/** Shop MODE [SECONDS]: Java whose profile is known. It says "ready" once it is at work. */
public class Shop {
    static volatile long sink;
    static long end;

    public static long spin(long rounds) {
        long total = sink | 1;
        while (rounds-- > 0) total = (total * 31 + rounds) % 65521; // the hottest line
        return total;
    }

    static class Cart {
        static long parse() { return spin(50000); }
        static long price() { return spin(30000); }
        static long größe() { return spin(20000); }
    }

    /** A pause of random length keeps the work out of step with the samples. */
    static void repeat(LongSupplier work) {
        while (System.nanoTime() < end) {
            sink += work.getAsLong();
            while (Math.random() > 0.002);
        }
    }

    public static void shares() {
        repeat(() -> Cart.parse() + Cart.price() + Cart.größe());
    }

    static native long throughC();

    static long calledBack() { return spin(50000); }

    public static void callbacks() {
        System.load(Paths.get("through_c.node").toAbsolutePath().toString());
        repeat(Shop::throughC);
    }

    static long descend(int depth) { return depth > 0 ? descend(depth - 1) + 1 : spin(100000); }

    public static void recursion() { repeat(() -> descend(100)); }

    public static void garbage() {
        List<long[]> kept = new ArrayList<>();
        for (int i = 0; i < 500000; i++) kept.add(new long[1]);
        repeat(() -> { System.gc(); return kept.size(); });
    }

    static long nap() {
        java.util.concurrent.locks.LockSupport.parkNanos(20000000);
        return 0;
    }

    public static void waits() { repeat(Shop::nap); }

    public static void virtual() throws Exception {
        Runnable work = () -> repeat(() -> { Thread.yield(); return Cart.parse(); });
        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, work)).join();
    }

    public static class Made_AAAA implements LongSupplier {
        public long getAsLong() { return spin(40); }
    }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] bytes) { return defineClass(null, bytes, 0, bytes.length); }
    }

    static void evenCaller(LongSupplier made) { for (int i = 0; i < 100000; i++) sink += made.getAsLong(); }

    static void oddCaller(LongSupplier made) { for (int i = 0; i < 100000; i++) sink += made.getAsLong(); }

    /** Each class is loaded, compiled and unloaded. Its name says which caller it must have. */
    public static void churn() throws Exception {
        byte[] file = Files.readAllBytes(Paths.get(Shop.class.getResource("Shop$Made_AAAA.class").toURI()));
        for (int number = 0; System.nanoTime() < end; number++) {
            boolean isOdd = number % 3 > 0;
            String renamed = new String(file, "ISO-8859-1").replace("Made_AAAA", isOdd ? "Made_odd_" : "Made_even");
            LongSupplier made = (LongSupplier) new Loader().define(renamed.getBytes("ISO-8859-1")).getConstructor().newInstance();
            if (isOdd) oddCaller(made); else evenCaller(made);
            if (number % 4 == 0) System.gc();
        }
    }

    public static void main(String[] words) throws Exception {
        Method mode = Shop.class.getMethod(words[0]);
        end = System.nanoTime() + (long) (1e9 * (words.length > 1 ? Double.parseDouble(words[1]) : 600));
        System.out.println("ready");
        mode.invoke(null);
    }
}
