#include "report/analysis/function_match.h"

#include "common/intern.h"
#include "common/text.h"

#include <regex.h>
#include <string.h>

#define UNPAIRED UINT32_MAX

/* In each, the first group stays and the rest of the match goes. */
static const char *const numberings[] = {
    "() \\[clone [^]]*]", /* C++ */
    "([^.])\\.(isra|constprop|part|lto_priv|llvm|__uniq|specialized|cold)\\.[0-9]+",
    "([^.])\\.(cold$|localalias)",
    "(\\{(lambda\\([^#]*\\)|closure|unnamed type|impl))#[0-9]+", /* GCC, Rust */
    "(\\$_|'lambda)[0-9]+",                                      /* Clang */
    "()::h[0-9a-f]{16}$",                                        /* Rust */
    "()\\[[0-9a-f]{8,16}]",                                      /* its crates */
    "(\\.(func|gowrap|deferwrap))[0-9][.0-9]*",                  /* Go */
    "(lambda\\$[^$]*)\\$[0-9]+",                                 /* Java */
    "(\\$\\$Lambda)[$/.+_][$/.+x0-9a-f]*[0-9a-f]",
    "([A-Za-z]\\$)[0-9]+",
};

char *function_stable_name(const char *name)
{
    static regex_t compiled[LENGTH(numberings)];
    static bool is_compiled;
    char *stable = text_copy(name);
    regmatch_t match[2];

    for (size_t i = 0; !is_compiled && i < LENGTH(numberings); i++)
        if (regcomp(&compiled[i], numberings[i], REG_EXTENDED) != 0)
            must_have(NULL);
    is_compiled = true;
    if (!strpbrk(name, ".$#['") && !strstr(name, "::h"))
        return stable;
    TABLE_EACH (numbering, compiled)
        while (regexec(numbering, stable, LENGTH(match), match, 0) == 0)
            memmove(stable + match[1].rm_eo, stable + match[0].rm_eo,
                    strlen(stable + match[0].rm_eo) + 1);
    return stable;
}

enum match_side {
    MATCH_BASE,
    MATCH_CURRENT,
    MATCH_SIDES
};

/* All the modules of one name, on both sides. */
struct module_use {
    const char *name;
    bool is_on[MATCH_SIDES], has_unnamed[MATCH_SIDES], is_program, has_several_builds;
    const uint8_t *build_id;
    size_t build_id_size;
    double weight[MATCH_SIDES], unnamed_weight[MATCH_SIDES];
    uint32_t successor; /* for one that only the base has: the one that it became */
};

struct module_matching {
    struct profile *profiles[MATCH_SIDES];
    struct intern names;
    ARRAY(struct module_use) modules;
};

static struct module_use *use_of(struct module_matching *matching, const char *name)
{
    uint32_t number = intern_add_text(&matching->names, name);

    if (number == matching->modules.count)
        ARRAY_PUSH(&matching->modules, (struct module_use){name, .successor = UNPAIRED});
    return &matching->modules.items[number];
}

static bool is_same_build(const struct module_use *use, const uint8_t *build_id, size_t size)
{
    return size && use->build_id_size == size && memcmp(use->build_id, build_id, size) == 0;
}

static void survey(struct module_matching *matching, enum match_side side)
{
    const struct profile *profile = matching->profiles[side];

    ARRAY_EACH (module, &profile->modules) {
        struct module_use *use = use_of(matching, module->name);

        use->has_several_builds |=
            !module->build_id_size ||
            (use->build_id && !is_same_build(use, module->build_id, module->build_id_size));
        use->build_id = module->build_id;
        use->build_id_size = module->build_id_size;
        use->is_on[side] = true;
        use->is_program = *module->path == '/' && !strstr(module->name, ".so");
    }
    ARRAY_EACH (function, &profile->functions)
        use_of(matching, function->module_name)->has_unnamed[side] |= !*function->raw_name;
    ARRAY_EACH (sample, &profile->samples) {
        if (sample->stack < STACK_FIRST)
            continue;

        const struct profile_function *function =
            &profile->functions.items[profile_frame_of(profile, sample->stack)->function];
        struct module_use *use = use_of(matching, function->module_name);

        use->weight[side] += (double)sample->weight;
        use->unnamed_weight[side] += *function->raw_name ? 0 : (double)sample->weight;
    }
}

static bool is_only_on(const struct module_use *use, enum match_side side)
{
    return use->is_on[side] && !use->is_on[!side];
}

/* Pairs two modules that have most of their functions in common. */
static void pair_by_functions(struct module_matching *matching)
{
    AUTO(intern) struct intern functions = {0};
    AUTO(array) ARRAY(uint32_t) homes = {0}; /* of those, on the current side */
    AUTO_FREE uint32_t *candidates = allocate(matching->modules.count, sizeof(*candidates));
    AUTO_FREE int *leads = allocate(matching->modules.count, sizeof(*leads));

    ARRAY_EACH (function, &matching->profiles[MATCH_CURRENT]->functions) {
        struct module_use *use = use_of(matching, function->module_name);
        uint32_t home = use - matching->modules.items;

        if (!*function->raw_name || !is_only_on(use, MATCH_CURRENT))
            continue;

        uint32_t number = intern_add_text(&functions, function->name);

        if (number >= homes.count)
            ARRAY_PUSH(&homes, home);
        else if (homes.items[number] != home)
            homes.items[number] = UNPAIRED; /* it speaks for neither */
    }
    /* Boyer and Moore's majority vote. Every program has the functions that are passed over. */
    ARRAY_EACH (function, &matching->profiles[MATCH_BASE]->functions) {
        uint32_t found = intern_find(&functions, function->name, strlen(function->name));
        size_t module = use_of(matching, function->module_name) - matching->modules.items;

        if (found >= homes.count || homes.items[found] == UNPAIRED ||
            text_equal(function->name, "main") || *function->name == '_' ||
            text_ends_with(function->name, "@plt"))
            continue;
        if (!leads[module])
            candidates[module] = homes.items[found];
        leads[module] += candidates[module] == homes.items[found] ? 1 : -1;
    }
    for (size_t i = 0; i < matching->modules.count; i++)
        if (leads[i] > 0 && is_only_on(&matching->modules.items[i], MATCH_BASE))
            matching->modules.items[i].successor = candidates[i];
}

/* As libssl.so.1.1 and libssl.so.3, or app-1.2 and app-1.3. */
static bool differ_in_version(const char *one, const char *other)
{
    for (;; one++, other++) {
        one += strspn(one, "0123456789.-_");
        other += strspn(other, "0123456789.-_");
        if (*one != *other || !*one)
            return *one == *other;
    }
}

static struct module_use *only_new_program(struct module_matching *matching, enum match_side side)
{
    struct module_use *found = NULL;
    size_t count = 0;

    ARRAY_EACH (use, &matching->modules)
        if (use->is_program && is_only_on(use, side) && count++ == 0)
            found = use;
    return count == 1 ? found : NULL;
}

static bool lacks_names(const struct module_use *use, enum match_side side)
{
    return use->has_unnamed[side] && 2 * use->unnamed_weight[side] >= use->weight[side];
}

static void pair_modules(struct module_matching *matching)
{
    struct module_use *old = only_new_program(matching, MATCH_BASE);
    struct module_use *new = only_new_program(matching, MATCH_CURRENT);

    if (old && new &&lacks_names(old, MATCH_BASE) && lacks_names(new, MATCH_CURRENT)) {
        AUTO_FREE char *note =
            text_format("%s is taken for a build of the base's %s", new->name, old->name);

        old->successor = new - matching->modules.items;
        profile_add_note(matching->profiles[MATCH_CURRENT], "", 0, note);
    }
    pair_by_functions(matching);
    ARRAY_EACH (gone, &matching->modules) {
        for (size_t i = 0; is_only_on(gone, MATCH_BASE) && i < matching->modules.count; i++) {
            const struct module_use *come = &matching->modules.items[i];

            if (is_only_on(come, MATCH_CURRENT) &&
                (is_same_build(gone, come->build_id, come->build_id_size) ||
                 (gone->successor == UNPAIRED && differ_in_version(gone->name, come->name))))
                gone->successor = i;
        }
    }
    ARRAY_EACH (gone, &matching->modules) {
        if (gone->successor == UNPAIRED)
            continue;

        struct module_use *come = &matching->modules.items[gone->successor];

        come->has_several_builds |=
            gone->has_several_builds || !is_same_build(gone, come->build_id, come->build_id_size);
        come->weight[MATCH_BASE] += gone->weight[MATCH_BASE];
        come->unnamed_weight[MATCH_BASE] += gone->unnamed_weight[MATCH_BASE];
    }
}

static const struct module_use *current_use(struct module_matching *matching, const char *name)
{
    const struct module_use *use = use_of(matching, name);

    return use->successor == UNPAIRED ? use : &matching->modules.items[use->successor];
}

static bool is_stripped_on_one_side(const struct module_use *use)
{
    for (enum match_side side = 0; side < MATCH_SIDES; side++)
        if (use->unnamed_weight[side] > 0.9 * use->weight[side] &&
            use->unnamed_weight[!side] < 0.1 * use->weight[!side])
            return true;
    return false;
}

/* Addresses mean nothing from one build to the next, so such code is one function in its module. */
static void rename_side(struct module_matching *matching, struct profile *profile)
{
    ARRAY_EACH (function, &profile->functions) {
        const struct module_use *use = current_use(matching, function->module_name);
        AUTO_FREE char *whole = text_format(*use->name == '[' ? "%s" : "[%s]", use->name);
        AUTO_FREE char *address =
            text_format("%s%s", use->name, strrchr(function->name, '+') ?: "");

        if (use->has_several_builds && (!*function->raw_name || is_stripped_on_one_side(use)))
            function->name = profile_text(profile, whole);
        else if (!*function->raw_name)
            function->name = profile_text(profile, address);
        function->module_name = profile_text(profile, use->name);
    }
    ARRAY_EACH (process, &profile->processes)
        process->name = profile_text(profile, current_use(matching, process->name)->name);
}

/* Folded stacks name no modules, so a function is taken for its namesake on the other side. */
static void borrow_modules(struct profile *profile, const struct profile *other)
{
    const char *unknown = profile_text(profile, "[unknown]");
    AUTO(intern) struct intern names = {0};
    AUTO(array) ARRAY(const struct profile_function *) namesakes = {0};

    ARRAY_EACH (function, &other->functions)
        if (!text_equal(function->module_name, unknown) &&
            intern_add_text(&names, function->name) == namesakes.count)
            ARRAY_PUSH(&namesakes, function);
    ARRAY_EACH (function, &profile->functions) {
        uint32_t found = function->module_name == unknown
                             ? intern_find(&names, function->name, strlen(function->name))
                             : INTERN_NONE;

        if (found >= namesakes.count)
            continue;
        function->module_name = profile_text(profile, namesakes.items[found]->module_name);
        function->kind = namesakes.items[found]->kind;
    }
}

void function_match(struct profile *base, struct profile *current)
{
    struct module_matching matching = {.profiles = {base, current}};

    for (enum match_side side = 0; side < MATCH_SIDES; side++) {
        struct profile *profile = matching.profiles[side];

        for (uint32_t i = 0; i < profile->functions.count; i++) {
            AUTO_FREE char *stable = function_stable_name(profile_function_name(profile, i));

            profile->functions.items[i].name = profile_text(profile, stable);
        }
    }
    for (enum match_side side = 0; side < MATCH_SIDES; side++) {
        borrow_modules(matching.profiles[side], matching.profiles[!side]);
        survey(&matching, side);
    }
    pair_modules(&matching);
    TABLE_EACH (profile, matching.profiles)
        rename_side(&matching, *profile);
    intern_release(&matching.names);
    ARRAY_RELEASE(&matching.modules);
}
