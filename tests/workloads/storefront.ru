# A small service on Sinatra.

require "sinatra/base"

class Storefront < Sinatra::Base
  template(:cart) { "<% 50.times do |item| %><li><%= cart %> <%= item %><% end %>" }

  get "/cart/:number" do
    erb :cart, locals: { cart: params[:number] }
  end
end

run Storefront
