<?php
// shop.php MODE [SECONDS]: PHP whose profile is known. It says "ready" once it is at work.

define('END', microtime(true) + ($argv[2] ?? 600));

function spin($rounds)
{
    $total = 1;
    for ($step = 0; $step < $rounds; $step++) {
        $total = (($total * 31 + $step) % 65521 * 17 + $step * $step) % 32749;  // the hottest line
    }
    return $total;
}

class Cart
{
    public function parse()
    {
        return spin(50000);
    }

    public static function price()
    {
        return spin(30000);
    }

    public function größe()
    {
        return spin(20000);
    }
}

// A pause of random length keeps the work out of step with the samples.
function repeat($work)
{
    while (microtime(true) < END) {
        $work();
        while (mt_rand(0, 999));
    }
}

function shares()
{
    $cart = new Cart();
    repeat(fn() => [$cart->parse(), $cart->price(), $cart->größe()]);
}

function produce()
{
    while (true) {
        yield spin(20000);
    }
}

function generators()
{
    repeat([produce(), 'next']);
}

function serve()
{
    while (true) {
        Fiber::suspend(spin(20000));
    }
}

function fibers()
{
    $fiber = new Fiber('serve');
    $fiber->start();
    repeat([$fiber, 'resume']);
}

function opened()
{
    return spin(20000);
}

function callbacks()
{
    repeat(function () {
        $parser = xml_parser_create();
        xml_set_element_handler($parser, 'opened', fn() => 0);
        xml_parse($parser, '<cart><item/><item/></cart>', true);
    });
}

function descend($depth)
{
    return $depth ? descend($depth - 1) + 1 : spin(200000);
}

function recursion()
{
    repeat(fn() => descend(100));
}

function garbage()
{
    $kept = new ArrayObject(array_map(fn($number) => (object)[$number], range(0, 100000)));
    repeat(function () use ($kept) {
        $root = $kept;
        unset($root);
        gc_collect_cycles();
    });
}

function nap()
{
    usleep(20000);
}

function waits()
{
    repeat('nap');
}

function even_caller($function)
{
    $function();
}

function odd_caller($function)
{
    $function();
}

// Each function is freed with its request. Its name says which caller it must have.
function request($number)
{
    $kind = $number % 3 ? 'odd' : 'even';
    $name = $kind . '_' . str_pad($number % 1000, $number % 3 ? 4 : 3, '0', STR_PAD_LEFT);
    eval("function $name() { return spin($number % 7 * 50000); }");
    $number % 3 ? odd_caller($name) : even_caller($name);
}

if (PHP_SAPI == 'cli') {
    echo "ready\n";
    $argv[1]();
} else {
    request((int)$_GET['number']);
}
