// storefront.js PORT: a small service on Express. SIGUSR2 ends it in good order.
const app = require("express")();

app.get("/cart/:number", function cart(request, response) {
  response.json(Array.from({ length: 50 }, (_, item) => ({ cart: request.params.number, item })));
});
app.listen(process.argv[2], "127.0.0.1");
process.on("SIGUSR2", () => process.exit());
