# shop.rb MODE [SECONDS]: Ruby whose profile is known. It says "ready" once it is at work.

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

FINISH = now + Float(ARGV[1] || 600)

module Shop
  def self.spin(rounds)
    total = step = 1
    while (step += 1) < rounds
      total = ((total * 31 + step) % 65521 * 17 + step * step) % 32749 # the hottest line
    end
    total
  end
end

class Cart
  def parse
    Shop.spin(50000)
  end

  def self.price
    Shop.spin(30000)
  end

  define_method(:größe) do
    Shop.spin(20000)
  end
end

# A pause of random length keeps the work out of step with the samples.
def repeat
  while now < FINISH
    yield
    nil while rand(400) > 0
  end
end

def shares
  cart = Cart.new
  repeat { [cart.parse, Cart.price, cart.größe] }
end

# The match puts its variables where a frame's method is kept.
def blocks
  "cart" =~ /a/
  repeat { [1, 2].each { [3].map { Cart.price } } }
end

def produce
  Fiber.yield(Shop.spin(20000)) while true
end

def fibers
  fiber = Fiber.new { produce }
  repeat { fiber.resume }
end

def c_function(name, arguments)
  require "fiddle"
  Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], [Fiddle::TYPE_VOIDP] * arguments, Fiddle::TYPE_INT)
end

def deadlock(lock)
  c_function("pthread_spin_lock", 1).call(lock) while true
end

# One runs in C without Ruby's lock, while the other holds that.
def threads
  c_function("pthread_spin_init", 2).call(lock = Fiddle::Pointer.malloc(8), 0)
  Thread.new { deadlock(lock) }
  repeat { Cart.price }
  exit!
end

def ractors
  Warning[:experimental] = false
  Ractor.new { Cart.price while true }
  sleep FINISH - now
end

def forks
  repeat { Process.wait(fork { 50.times { Cart.price } and exit! }) }
end

def compare
  Shop.spin(10000) % 3 - 1
end

def callbacks
  qsort = c_function("qsort", 4)
  order = Fiddle::Closure::BlockCaller.new(Fiddle::TYPE_INT, [Fiddle::TYPE_VOIDP] * 2) { compare }
  repeat { qsort.call("\0" * 32, 8, 4, order) }
end

def descend(depth)
  depth > 0 ? descend(depth - 1) : Shop.spin(200000)
end

def recursion
  repeat { descend(100) }
end

def garbage
  kept = Array.new(100000) { [_1] }
  repeat { GC.start }
  kept
end

def nap
  sleep 0.02
end

def waits
  Thread.new { repeat { nap } }
  Thread::Queue.new.pop
end

def even_caller(object, name) = object.__send__(name)

def odd_caller(object, name) = object.__send__(name)

# Each method is made, runs once and is freed. Its name says which caller it must have.
def churn
  number = 0
  repeat do
    kind = (number += 1) % 3 == 0 ? "even" : "odd"
    name = format("%s_%02d", kind, number % 100)
    object = Object.new
    object.instance_eval("def #{name} = Shop.spin(#{number % 7 * 20000})", "made_#{kind}.rb")
    kind == "odd" ? odd_caller(object, name) : even_caller(object, name)
    number % 40 == 0 ? GC.compact : number % 4 == 0 && GC.start(full_mark: false)
  end
end

$stdout.sync = true
puts "ready"
send(ARGV[0])
