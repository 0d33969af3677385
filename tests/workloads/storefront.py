"""A small service on Flask."""

import flask

app = flask.Flask(__name__)
PAGE = app.jinja_env.from_string("{% for item in range(50) %}<li>{{ cart }} {{ item }}{% endfor %}")


@app.route("/cart/<int:number>")
def cart(number):
    return flask.render_template(PAGE, cart=number)
