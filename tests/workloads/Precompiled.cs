using System;
using System.Diagnostics;
using Microsoft.FSharp.Collections;
using Microsoft.FSharp.Core;

// Spins under F#'s library, which comes precompiled and with a PDB. It first prints where .NET says it is.
static int Spin(int item) {
    foreach (var frame in new StackTrace(fNeedFileInfo: true).GetFrames())
        if (frame.GetMethod().Module.Name == "FSharp.Core.dll")
            Console.WriteLine($"at {frame.GetFileName()}:{frame.GetFileLineNumber()}");
    Console.WriteLine("ready");
    for (var clock = Stopwatch.StartNew(); clock.Elapsed.TotalSeconds < 600;) item++;
    return item;
}

var mapped = SeqModule.Map(FuncConvert.FromFunc<int, int>(Spin), new[] { 1, 2 });
Console.WriteLine(SetModule.OfSeq(SeqModule.Distinct(SeqModule.Sort(mapped))).Count);
