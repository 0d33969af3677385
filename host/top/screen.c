#include "host/top/display.h"

#include "common/file.h"
#include "common/shutdown.h"
#include "common/terminal.h"
#include "common/text.h"
#include "host/top/navigation.h"
#include "host/top/panes.h"

#include <curses.h>

#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <string.h>
#include <unistd.h>

#define ESCAPE 27
#define ESCAPE_TIMEOUT 50 /* milliseconds for the rest of a key's sequence */
#define WARNING_COLOR 1
#define LEAST_HEIGHT_FOR_DETAILS 10

static const char help_line[] =
    "q quit  Enter open  Esc back  f functions  p pause  sort: c CPU s stolen n name";

struct screen {
    struct top_source *source;
    struct profile *profile; /* NULL until the first refresh */
    struct navigation navigation;
    struct error trouble; /* with the last refresh */
    bool is_paused, is_quitting;
    int y; /* the next line to draw */
};

/* A pane's text, on its way to the screen. A local one can be declared AUTO(lines). */
struct lines {
    struct text_page page;
    char *text;
    size_t size;
    string_list each;
};

static const struct text_page *lines_open(struct lines *lines)
{
    lines->page =
        (struct text_page){must_have(open_memstream(&lines->text, &lines->size)), COLS, false};
    return &lines->page;
}

static void lines_close(struct lines *lines)
{
    fclose(lines->page.out);
    for (char *rest = lines->text; rest && *rest;)
        ARRAY_PUSH(&lines->each, strsep(&rest, "\n"));
}

static void lines_auto(struct lines *lines)
{
    free(lines->text);
    ARRAY_RELEASE(&lines->each);
}

/* Lines are drawn from the top down, so what runs over the edge is wiped by the next. */
static void draw_line(struct screen *screen, const char *text, attr_t style)
{
    if (screen->y >= LINES)
        return;
    move(screen->y, 0);
    clrtobot();
    addstr(text);
    mvchgat(screen->y++, 0, -1, style & ~A_COLOR, PAIR_NUMBER(style), NULL);
}

static void draw_lines(struct screen *screen, struct lines *lines, attr_t style)
{
    lines_close(lines);
    ARRAY_EACH (line, &lines->each)
        if (screen->y < LINES / 2 || line == lines->each.items)
            draw_line(screen, *line, style);
}

/* `scroll` is NULL for a table that is only looked at. */
static void draw_table(struct screen *screen, struct lines *lines, int height,
                       struct scroll *scroll)
{
    lines_close(lines);
    if (!lines->each.count)
        return;

    size_t count = lines->each.count - 1, room = MAX(height - 1, 1);

    if (scroll)
        scroll_fit(scroll, count, room);

    size_t first = scroll ? scroll->first : 0;

    draw_line(screen, lines->each.items[0], A_BOLD | A_UNDERLINE);
    for (size_t row = first; row < MIN(count, first + room); row++)
        draw_line(screen, lines->each.items[row + 1],
                  scroll && row == scroll->chosen ? A_REVERSE : A_NORMAL);
}

static void draw_heading(struct screen *screen)
{
    static const char *const orders[] = {
        [ORDER_CPU] = "CPU", [ORDER_LOST] = "time lost", [ORDER_NAME] = "name"};
    const struct navigation *navigation = &screen->navigation;
    AUTO(lines) struct lines title = {0}, warnings = {0}, place = {0};
    AUTO_FREE char *path = navigation_path(navigation);

    pane_title(&navigation->model, screen->source->title, lines_open(&title));
    draw_lines(screen, &title, A_BOLD);

    lines_open(&warnings);
    if (*screen->trouble.message)
        page_paragraph(&warnings.page, NULL, STYLE_PLAIN, "Not up to date: %s",
                       screen->trouble.message);
    pane_findings(&navigation->model, &warnings.page);
    draw_lines(screen, &warnings, COLOR_PAIR(WARNING_COLOR));

    draw_line(screen, "", A_NORMAL);
    page_paragraph(lines_open(&place), NULL, STYLE_PLAIN, "%s, by %s%s", path,
                   orders[navigation->place.order], screen->is_paused ? " (paused)" : "");
    draw_lines(screen, &place, A_NORMAL);
}

static void draw_body(struct screen *screen)
{
    struct navigation *navigation = &screen->navigation;
    const struct top_model *model = &navigation->model;
    const struct top_entry *chosen = navigation_chosen(navigation);
    AUTO(lines) struct lines entries = {0}, details = {0};
    int height = LINES - 1 - screen->y;

    if (!chosen) {
        draw_line(screen,
                  navigation->place.level == navigation->outermost
                      ? top_model_why_empty(&navigation->model) ?: screen->source->nothing
                      : "It has not run lately.",
                  A_NORMAL);
    } else if (navigation->is_in_details) {
        pane_details(model, chosen, SIZE_MAX, lines_open(&details));
        draw_table(screen, &details, height, &navigation->details);
    } else {
        bool has_details = height >= LEAST_HEIGHT_FOR_DETAILS;

        pane_entries(model, lines_open(&entries));
        draw_table(screen, &entries, has_details ? height * 3 / 5 : height, &navigation->entries);
        if (!has_details)
            return;
        draw_line(screen, "", A_NORMAL);
        height = LINES - 1 - screen->y;
        pane_details(model, chosen, height - 1, lines_open(&details));
        draw_table(screen, &details, height, NULL);
    }
}

static void draw(struct screen *screen)
{
    screen->y = 0;
    if (screen->profile) {
        draw_heading(screen);
        draw_body(screen);
    } else {
        draw_line(screen, "Measuring...", A_NORMAL);
    }
    draw_line(screen, "", A_NORMAL);
    screen->y = LINES - 1;

    AUTO_FREE char *help = text_format("%.*s", COLS, help_line);

    draw_line(screen, help, A_REVERSE);
    refresh();
}

static void take_move(struct navigation *navigation, int key)
{
    const struct {
        int key, other_key, rows;
    } moves[] = {
        {KEY_UP, 'k', -1},           {KEY_DOWN, 'j', 1},        {KEY_PPAGE, 'b', -LINES / 2},
        {KEY_NPAGE, ' ', LINES / 2}, {KEY_HOME, 'g', -INT_MAX}, {KEY_END, 'G', INT_MAX},
    };
    static const struct {
        int keys[4];
        void (*act)(struct navigation *navigation);
    } steps[] = {
        {{'\n', KEY_ENTER, KEY_RIGHT, 'l'}, navigation_enter},
        {{ESCAPE, KEY_BACKSPACE, KEY_LEFT, 'h'}, navigation_leave},
        {{'f', '\t'}, navigation_toggle_details},
    };
    static const int sort_keys[] = {[ORDER_CPU] = 'c', [ORDER_LOST] = 's', [ORDER_NAME] = 'n'};

    TABLE_EACH (row, moves)
        if (key == row->key || key == row->other_key)
            navigation_move(navigation, row->rows);
    TABLE_EACH (step, steps)
        TABLE_EACH (each, step->keys)
            if (key == *each)
                step->act(navigation);
    TABLE_EACH (each, sort_keys)
        if (key == *each)
            navigation_sort(navigation, each - sort_keys);
}

static void take_key(struct screen *screen, int key)
{
    if (key == 'q')
        screen->is_quitting = true;
    else if (key == 'p' && screen->profile)
        screen->is_paused = !screen->is_paused;
    else if (screen->profile)
        take_move(&screen->navigation, key);
}

/* A source that fails later may come back, as libvirtd does. */
static bool take_profile(struct screen *screen)
{
    struct profile *profile = screen->source->read(screen->source, &screen->trouble);

    if (!profile)
        return screen->profile;
    *screen->trouble.message = '\0';
    navigation_show(&screen->navigation, profile);
    profile_free(screen->profile);
    screen->profile = profile;
    redrawwin(stdscr); /* a profiled command may have written over it */
    return true;
}

static bool watch(struct screen *screen, struct pace *pace)
{
    draw(screen);
    /* A terminal that has hung up would give errors at once, for ever. */
    while (!screen->is_quitting && !pace_is_over(pace, screen->source) && isatty(STDIN_FILENO)) {
        timeout(pace_timeout(pace));

        int key = getch();
        bool is_due = pace_is_due(pace);

        if (key > 0)
            take_key(screen, key);
        if (is_due && !screen->is_paused && !take_profile(screen))
            return false;
        if (is_due)
            pace_count_refresh(pace);
        if (key > 0 || is_due)
            draw(screen);
    }
    return true;
}

/* Warnings would land amid the screen, so they wait in a pipe, which also caps them. */
struct held_warnings {
    int terminal, pipe;
};

static struct held_warnings hold_warnings(void)
{
    int ends[2];

    if (!isatty(STDERR_FILENO) || pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
        return (struct held_warnings){-1, -1};

    struct held_warnings held = {fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0), ends[0]};

    dup2(ends[1], STDERR_FILENO);
    close(ends[1]);
    return held;
}

static void show_warnings(struct held_warnings held)
{
    AUTO_CLOSE int terminal = held.terminal, pipe = held.pipe;
    AUTO(buffer) struct buffer text = {0};

    if (terminal < 0)
        return;
    dup2(terminal, STDERR_FILENO);
    file_read_all(pipe, MIB, &text);
    file_write_all(STDERR_FILENO, text.bytes, text.size);
}

static void set_up_terminal(void)
{
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    set_escdelay(ESCAPE_TIMEOUT);
    if (terminal_wants_color(STDOUT_FILENO) && start_color() == OK && use_default_colors() == OK)
        init_pair(WARNING_COLOR, COLOR_YELLOW, -1);
}

/* Its modes only: the terminal itself may be what is stuck. */
static void restore_terminal(void)
{
    reset_shell_mode();
}

bool display_screen(struct top_source *source, const struct schedule *schedule, struct error *error)
{
    struct screen screen = {
        .source = source,
        .navigation = {.place = source->start, .outermost = source->start.level},
    };
    struct pace pace = pace_start(schedule, source);

    setlocale(LC_CTYPE, "C.UTF-8"); /* ncurses decodes by the locale, and all text here is UTF-8 */

    SCREEN *terminal = newterm(NULL, stdout, stdin);

    if (!terminal) {
        error_set(error, "cannot drive a terminal of the type '%s'", getenv("TERM") ?: "");
        return error_remedy(error, "set TERM=xterm, or add --plain");
    }
    set_up_terminal();
    shutdown_set_last_step(restore_terminal);

    struct held_warnings held = hold_warnings();
    bool is_done = watch(&screen, &pace);

    shutdown_set_last_step(NULL);
    endwin();
    delscreen(terminal);
    show_warnings(held);
    navigation_release(&screen.navigation);
    profile_free(screen.profile);
    *error = screen.trouble;
    return is_done;
}
