// Burns CPU in a member of a template that has -DCOLUMNS= arguments.
#include "spin.h"

#include <utility>

template <int Number> struct Column {};

template <class... Columns> struct Table {
    NOINLINE static void scan() { spin(1000000); }
};

template <int... Numbers> __attribute__((always_inline)) inline void scan_all(std::integer_sequence<int, Numbers...>)
{
    Table<Column<Numbers>...>::scan();
}

int main()
{
    while (cpu_seconds() < 0.15)
        scan_all(std::make_integer_sequence<int, COLUMNS>());
}
