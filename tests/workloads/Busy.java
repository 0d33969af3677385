/** Burns CPU in leaf, and says "warm" once that has been compiled. */
public class Busy {
    static volatile int sum;

    static int leaf(int sum) {
        for (int i = 0; i < 10000; i++) sum = sum * 31 + i;
        return sum;
    }

    public static void main(String[] words) {
        for (long round = 0; ; round++) {
            sum = leaf(sum);
            if (round == 30000) System.out.println("warm");
        }
    }
}
