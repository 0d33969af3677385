using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Text;
using System.Threading;
using System.Threading.Tasks;

/// Shop MODE [SECONDS]: C# whose profile is known. It says "ready" once it is at work.
/// .NET does not record what it inlines, and a call in last place may become a jump.
public static class Shop {
    const MethodImplOptions Apart = MethodImplOptions.NoInlining;
    static readonly Stopwatch clock = Stopwatch.StartNew();
    static double seconds;
    static long sink;

    [MethodImpl(Apart)] public static long spin(long rounds) {
        long total = sink | 1;
        while (rounds-- > 0) total = (total * 31 + rounds) % 65521; // the hottest line
        return total;
    }

    static class Cart {
        [MethodImpl(Apart)] public static long parse() => spin(50000) + 1;
        [MethodImpl(Apart)] public static long price() => spin(30000) + 1;
        [MethodImpl(Apart)] public static long größe() => spin(20000) + 1;
    }

    [MethodImpl(Apart)] static long repeat(Func<long> work) {
        for (; clock.Elapsed.TotalSeconds < seconds; Thread.SpinWait(Random.Shared.Next(999))) sink += work();
        return sink;
    }

    public static long shares() =>
        repeat([MethodImpl(Apart)] () => Cart.parse() + Cart.price() + Cart.größe()) + 1;

    delegate int Comparer(IntPtr one, IntPtr other);

    [DllImport("libc")] static extern void qsort(long[] items, nint count, nint size, Comparer compare);

    static int calledBack(IntPtr one, IntPtr other) => (int)spin(50000) & 1;

    [MethodImpl(Apart)] static long throughC() { qsort(new long[2], 2, 8, calledBack); return 0; }

    public static long callbacks() => repeat(throughC) + 1;

    [MethodImpl(Apart)] static long descend(int depth) => (depth > 0 ? descend(depth - 1) : spin(100000)) + 1;

    public static long recursion() => repeat(() => descend(100)) + 1;

    public static long garbage() {
        var kept = Enumerable.Range(0, 500000).Select(_ => new long[1]).ToList();
        return repeat(() => { GC.Collect(); return kept.Count; });
    }

    [MethodImpl(Apart)] static long nap() { Thread.Sleep(20); return 0; }

    public static long waits() => repeat(nap) + 1;

    class Shelf<TItem> {
        public class Row<TKey> {
            [MethodImpl(Apart)] public static long find<TResult>(Func<long> next) => next() + 1;
        }
    }

    static IEnumerable<long> produce() {
        [MethodImpl(Apart)] static long local() {
            try {
                throw new InvalidOperationException();
            } catch (InvalidOperationException) {
                return reserve(99) + 1; // in a handler
            }
        }
        yield return local(); // in an iterator
    }

    [MethodImpl(Apart)] static long reserve(int size) {
        Span<long> room = stackalloc long[size];
        return spin(3000000) + room[size / 2];
    }

    static async Task<long> fetch<T>() {
        await Task.Yield();
        return Shelf<string>.Row<int>.find<T>([MethodImpl(Apart)] () => produce().Sum() + 1); // after await
    }

    /// One stack with each thing that the compiler renames, and precompiled code between them.
    public static long features() => repeat(() => fetch<long>().Result);

    public static class Made_AAAA_000000 {
        public static long run() => spin(400000) + 1;
    }

    [MethodImpl(Apart)] static long evenCaller(Func<long> made) => made() + 1;

    [MethodImpl(Apart)] static long oddCaller(Func<long> made) => made() + 1;

    static Func<long> emit(string name) {
        var method = new DynamicMethod(name, typeof(long), null);
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Ldc_I8, 400000L);
        code.Emit(OpCodes.Call, typeof(Shop).GetMethod("spin"));
        code.Emit(OpCodes.Neg);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<long>>();
    }

    static Func<long> load(string name) {
        string file = Encoding.Latin1.GetString(File.ReadAllBytes(typeof(Shop).Assembly.Location));
        var context = new AssemblyLoadContext(null, isCollectible: true);
        var renamed = new MemoryStream(Encoding.Latin1.GetBytes(file.Replace(nameof(Made_AAAA_000000), name)));
        var run = context.LoadFromStream(renamed).GetType("Shop+" + name).GetMethod("run").CreateDelegate<Func<long>>();
        context.Unload();
        return run;
    }

    /// Each method is made, run and freed. Its name says which caller it must have.
    static long churnBy(Func<string, Func<long>> make) {
        var random = new Random(1);
        return repeat(() => {
            bool isOdd = random.Next(2) > 0;
            var made = make($"Made_{(isOdd ? "odd_" : "even")}_{random.Next(1000000):D6}");
            for (int calls = 1 << random.Next(5); calls > 0; calls--)
                sink += isOdd ? oddCaller(made) : evenCaller(made);
            GC.Collect();
            GC.WaitForPendingFinalizers();
            return 0;
        });
    }

    public static long churn() => churnBy(emit);

    public static long unloading() => churnBy(load);

    /// A dynamic method that stays, among collections.
    public static long lasting() {
        var made = emit("Made_to_last");
        return repeat(() => { GC.Collect(0); return evenCaller(made); });
    }

    public static long emitted() {
        var type = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Proxies"), AssemblyBuilderAccess.Run)
            .DefineDynamicModule("Proxies").DefineType("Proxy");
        var code = type.DefineMethod("call", MethodAttributes.Public | MethodAttributes.Static, typeof(long), null).GetILGenerator();
        code.Emit(OpCodes.Ldc_I8, 400000L);
        code.Emit(OpCodes.Call, typeof(Shop).GetMethod("spin"));
        code.Emit(OpCodes.Neg);
        code.Emit(OpCodes.Ret);
        return repeat(type.CreateType().GetMethod("call").CreateDelegate<Func<long>>());
    }

    static void Main(string[] words) {
        var mode = typeof(Shop).GetMethod(words[0]).CreateDelegate<Func<long>>();
        seconds = words.Length > 1 ? double.Parse(words[1]) : 600;
        Console.WriteLine("ready");
        sink += mode();
    }
}
