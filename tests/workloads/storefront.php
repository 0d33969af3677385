<?php
// A small service on Twig. It keeps no compiled template, so each request also evaluates new code.

require 'Twig/autoload.php';

$templates = new Twig\Loader\ArrayLoader([
    'frame' => '<ul>{% block items %}{% endblock %}</ul>',
    'cart' => '{% extends "frame" %}{% block items %}{% for item in 1..50 %}' .
        '<li>{{ cart|upper }} {{ item|number_format(2) }}{% endfor %}{% endblock %}',
]);
echo (new Twig\Environment($templates))->render('cart', ['cart' => $_SERVER['REQUEST_URI']]);
