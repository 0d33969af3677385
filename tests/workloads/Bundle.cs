using System;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

// Bundle HOST FILE...: makes bundled/Shop, as `dotnet publish` makes a single-file program.
HostWriter.CreateAppHost(args[0], "Shop", "Shop.dll");
new Bundler("Shop", "bundled", BundleOptions.None, OSPlatform.Linux, RuntimeInformation.OSArchitecture, Environment.Version)
    .GenerateBundle(args[1..].Append("Shop").Select(file => new FileSpec(file, Path.GetFileName(file))).ToList());
