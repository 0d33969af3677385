using System.Linq;
using System.Text.RegularExpressions;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

// Storefront PORT: a small service on ASP.NET Core.
var builder = WebApplication.CreateBuilder();
builder.Logging.ClearProviders();

var service = builder.Build();
var digits = new Regex("[0-9]+", RegexOptions.Compiled);

service.MapGet("/cart/{id}", async (int id) => {
    await Task.Yield();
    return Enumerable.Range(0, 50).Select(item => new Item(digits.Replace($"item {item} of {id}", "#"), item * 1.5m))
        .OrderByDescending(item => item.Price).ToList();
});
service.Run($"http://127.0.0.1:{args[0]}");

record Item(string Name, decimal Price);
