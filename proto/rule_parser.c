// [LABEL:] [STATISTIC] SUBJECT [NAME...] [LIMIT] [SCOPE...], one rule a line.
#include <ctype.h>
#include <stdio.h>

#include "common/text.h"
#include "common/units.h"
#include "proto/rule.h"

enum {
    MOST_STEPS = 32
};

enum unit_set {
    NUMBERS = 1 << RULE_NUMBER,
    TIMES = 1 << RULE_NANOSECONDS,
    SIZES = 1 << RULE_BYTES,
};

static const struct subject {
    const char *word, *example;
    unsigned units;   // None if it takes no limit.
    const char *name; // What must follow, if anything.
    bool may_have_name;
} subjects[RULE_SUBJECT_COUNT] = {
    [RULE_DURATION] = { "duration", "duration draw < 16ms", TIMES, "the name of a slice or a function" },
    [RULE_PERIOD] = { "period", "period tick between 9ms and 11ms", TIMES, "an event" },
    [RULE_JITTER] = { "jitter", "jitter tick < 500us", TIMES, "an event" },
    [RULE_DEADLINE] = { "deadline", "deadline request to reply < 5ms", TIMES, "an event" },
    [RULE_ORDER] = { "order", "order open then repeated read then close", 0, "an event" },
    [RULE_FRAME] = { "frame", "frame < 20ms", TIMES, .may_have_name = true },
    [RULE_COUNTER] = { "counter", "counter queue <= 100", NUMBERS | SIZES, "the name of a counter" },
    [RULE_MEMORY] = { "memory", "memory < 200M", SIZES },
    [RULE_HEAP] = { "heap", "heap < 64M", SIZES },
    [RULE_LEAKED] = { "leaked", "leaked <= 4K", SIZES, .may_have_name = true },
    [RULE_WAKEUP] = { "wakeup", "wakeup < 2ms in thread audio", TIMES },
    [RULE_SQL] = { "sql", "sql \"SELECT dur FROM syscalls\" < 1ms", NUMBERS | TIMES | SIZES, "a query in quotes" },
    [RULE_NO_CRASH] = { "no", "no crash" },
};

static const char *const operators[] = {
    [RULE_BELOW] = "<",     [RULE_AT_MOST] = "<=", [RULE_ABOVE] = ">",
    [RULE_AT_LEAST] = ">=", [RULE_EQUAL] = "==",   [RULE_UNEQUAL] = "!=",
};

struct token {
    int kind;
    char *text;
    struct text_place place;
    const uint8_t *start;
};

// The tokens of one rule, and then one of the kind TOKEN_END.
struct parser {
    VEC(struct token) tokens;
    const struct token *next;
    struct rule *rule;
    const struct subject *subject; // NULL until it is known.
};

static void parser_deinit(struct parser *parser)
{
    VEC_EACH(token, &parser->tokens)
        free(token->text);
    vec_deinit(&parser->tokens);
}

static struct sonde_error *add_token(struct parser *parser, struct token token, const char *text)
{
    if (!vec_reserve(&parser->tokens, 1) || !(token.text = strdup(text)))
        return sonde_error_no_memory();
    parser->tokens.items[parser->tokens.count++] = token;
    return NULL;
}

static struct sonde_error *read_line(struct text_lexer *lexer, struct parser *parser)
{
    do {
        const char *text = buf_string(&lexer->value);
        if (strlen(text) != lexer->value.size)
            return text_error(lexer->place, "a name cannot hold a zero byte");
        TRY(add_token(parser, (struct token){ lexer->token, NULL, lexer->place, lexer->start }, text));
        TRY(text_lexer_advance(lexer));
    } while (lexer->token != TOKEN_END && lexer->place.line == lexer->last_place.line);
    TRY(add_token(parser, (struct token){ TOKEN_END, NULL, lexer->last_place, lexer->last_end }, ""));
    parser->next = parser->tokens.items;
    return NULL;
}

static bool is_word(const struct token *token, const char *word)
{
    return token->kind == TOKEN_WORD && strcasecmp(token->text, word) == 0;
}

static bool is_name(const struct token *token)
{
    return token->kind == TOKEN_WORD || token->kind == TOKEN_STRING;
}

static bool accept_word(struct parser *parser, const char *word)
{
    bool found = is_word(parser->next, word);
    parser->next += found;
    return found;
}

static struct sonde_error *expected(const struct parser *parser, const char *what)
{
    const struct token *found = parser->next;
    struct sonde_error *err = found->kind == TOKEN_END
                                  ? text_error(found->place, "expected %s, but the line ends", what)
                                  : text_error(found->place, "expected %s, not '%.60s'", what, found->text);
    return parser->subject ? sonde_error_hint(err, "for example: %s", parser->subject->example) : err;
}

static struct sonde_error *expect_word(struct parser *parser, const char *word)
{
    char quoted[16];
    snprintf(quoted, sizeof quoted, "'%s'", word);
    return accept_word(parser, word) ? NULL : expected(parser, quoted);
}

static struct sonde_error *take_name(struct parser *parser, const char *what, char **ret)
{
    if (!is_name(parser->next) || !*parser->next->text)
        return expected(parser, what);
    return (*ret = strdup(parser->next++->text)) ? NULL : sonde_error_no_memory();
}

static struct sonde_error *parse_label(struct parser *parser)
{
    const struct token *first = parser->next;
    size_t length = strlen(first->text);
    bool ends_in_colon = first->kind == TOKEN_WORD && length > 1 && first->text[length - 1] == ':';
    if (!ends_in_colon && !(is_name(first) && is_word(first + 1, ":")))
        return NULL;
    parser->next += ends_in_colon ? 1 : 2;
    return (parser->rule->label = strndup(first->text, length - ends_in_colon)) ? NULL : sonde_error_no_memory();
}

// Digits, with a sign, a fraction and an exponent if need be. Gives what follows, or NULL.
static const char *scan_number(const char *text, double *ret)
{
    const char *digits = text + (*text == '-' || *text == '+');
    char *end;
    *ret = strtod(text, &end);
    return isdigit((uint8_t)*digits) && tolower((uint8_t)digits[1]) != 'x' && __builtin_isfinite(*ret) ? end : NULL;
}

static struct sonde_error *parse_statistic(struct parser *parser)
{
    static const struct {
        const char *word;
        double percentile;
    } ranks[] = { { "min", 0 }, { "median", 50 }, { "max", 100 } };
    struct rule *rule = parser->rule;
    const struct token *token = parser->next;
    for (size_t i = 0; i < COUNT_OF(ranks); i++) {
        if (accept_word(parser, ranks[i].word)) {
            rule->statistic = RULE_PERCENTILE;
            rule->percentile = ranks[i].percentile;
            return NULL;
        }
    }
    if (accept_word(parser, "mean")) {
        rule->statistic = RULE_MEAN;
    } else if (accept_word(parser, "total")) {
        rule->statistic = RULE_TOTAL;
    } else if (token->kind == TOKEN_WORD && tolower((uint8_t)*token->text) == 'p' && isdigit((uint8_t)token->text[1])) {
        const char *rest = scan_number(token->text + 1, &rule->percentile);
        if (!rest || *rest || rule->percentile > 100)
            return expected(parser, "a percentile from p0 to p100, such as p99.9");
        rule->statistic = RULE_PERCENTILE;
        parser->next++;
    }
    return NULL;
}

static struct sonde_error *parse_subject(struct parser *parser)
{
    struct nearest nearest = { .wanted = parser->next->text };
    SCOPED(buf) words = { 0 };
    for (enum rule_subject i = 0; i < RULE_SUBJECT_COUNT; i++) {
        if (accept_word(parser, subjects[i].word)) {
            parser->rule->subject = i;
            parser->subject = &subjects[i];
            return i == RULE_NO_CRASH ? expect_word(parser, "crash") : NULL;
        }
        const char *word = i == RULE_NO_CRASH ? subjects[i].example : subjects[i].word;
        nearest_offer(&nearest, word);
        buf_printf(&words, "%s%s", !i ? "" : i + 1 < RULE_SUBJECT_COUNT ? ", " : " or ", word);
    }
    struct sonde_error *err = expected(parser, "what to measure");
    if (is_word(parser->next, "crash"))
        return sonde_error_hint(err, "a rule says what must hold: write 'no crash'");
    if (parser->next->kind == TOKEN_WORD && nearest_is_close(&nearest))
        return sonde_error_hint(err, "did you mean '%s'?", nearest.best);
    return sonde_error_hint(err, "that is %s, and a label with spaces goes in quotes", buf_string(&words));
}

static struct sonde_error *add_name(struct parser *parser)
{
    struct rule *rule = parser->rule;
    if (rule->names.count == MOST_STEPS)
        return text_error(parser->next->place, "an order has at most %d events", MOST_STEPS);
    struct rule_name *name = vec_add(&rule->names);
    if (!name)
        return sonde_error_no_memory();
    name->repeats = rule->subject == RULE_ORDER && accept_word(parser, "repeated");
    name->place = parser->next->place;
    if (rule->subject == RULE_SQL && parser->next->kind != TOKEN_STRING)
        return expected(parser, parser->subject->name);
    TRY(take_name(parser, parser->subject->name ? parser->subject->name : "a name", &name->text));
    for (const struct rule_name *other = rule->names.items; rule->subject == RULE_ORDER && other < name; other++)
        if (strcmp(other->text, name->text) == 0)
            return text_error(name->place, "an event has one place in an order; for a run of it, write 'repeated %s'",
                              name->text);
    return NULL;
}

static struct sonde_error *parse_names(struct parser *parser)
{
    const struct subject *subject = parser->subject;
    if (subject->name || (subject->may_have_name && is_name(parser->next) && !is_word(parser->next, "between")))
        TRY(add_name(parser));
    if (parser->rule->subject == RULE_DEADLINE) {
        TRY(expect_word(parser, "to"));
        return add_name(parser);
    }
    while (parser->rule->subject == RULE_ORDER && (parser->rule->names.count < 2 || is_word(parser->next, "then"))) {
        TRY(expect_word(parser, "then"));
        TRY(add_name(parser));
    }
    return NULL;
}

static bool read_amount(const char *text, enum rule_unit unit, double *ret)
{
    if (unit == RULE_NUMBER) {
        const char *rest = scan_number(text, ret);
        return rest && (!*rest || strcmp(rest, "%") == 0);
    }
    uint64_t amount = 0;
    AUTO(sonde_error) err = unit == RULE_BYTES ? units_parse_size(text, &amount) : units_parse_duration(text, &amount);
    *ret = (double)amount;
    return !err;
}

// Joins words as the parsers of units want them, with a 'u' for either of Unicode's two micro signs.
static void spell_amount(const struct token *tokens, size_t count, struct buf *out)
{
    buf_clear(out);
    for (size_t i = 0; i < count; i++) {
        for (const char *c = tokens[i].text; *c; c++) {
            bool is_micro = strncmp(c, "\xc2\xb5", 2) == 0 || strncmp(c, "\xce\xbc", 2) == 0;
            buf_append_byte(out, is_micro ? 'u' : (uint8_t)*c);
            c += is_micro;
        }
    }
}

static struct sonde_error *parse_amount(struct parser *parser, unsigned units, enum rule_unit *unit, double *ret)
{
    const struct token *first = parser->next;
    SCOPED(buf) text = { 0 };
    // The unit may stand apart, as in "16 ms".
    size_t words = first->kind != TOKEN_WORD                                              ? 0
                   : first[1].kind == TOKEN_WORD && !strpbrk(first[1].text, "0123456789") ? 2
                                                                                          : 1;
    for (; words; words--) {
        spell_amount(first, words, &text);
        for (*unit = RULE_NUMBER; *unit <= RULE_BYTES; ++*unit) {
            if (units & 1u << *unit && read_amount(buf_string(&text), *unit, ret)) {
                parser->next += words;
                return NULL;
            }
        }
    }
    return expected(parser, units == TIMES   ? "a time with its unit (ns, us, ms, s or m), such as 1.5ms"
                            : units == SIZES ? "a size with its unit (B, K, M or G), such as 1.5M"
                                             : "a number, such as 1500 or 0.5");
}

static struct sonde_error *parse_range(struct parser *parser)
{
    struct rule *rule = parser->rule;
    enum rule_unit lower_unit = RULE_NUMBER;
    TRY(parse_amount(parser, parser->subject->units, &lower_unit, &rule->limit));
    TRY(expect_word(parser, "and"));
    struct text_place place = parser->next->place;
    TRY(parse_amount(parser, parser->subject->units, &rule->unit, &rule->upper_limit));
    if (rule->limit != 0 && lower_unit != rule->unit)
        return text_error(place, "both limits must be numbers, times or sizes alike");
    return rule->limit <= rule->upper_limit ? NULL : text_error(place, "the lower limit comes first");
}

static struct sonde_error *parse_limit(struct parser *parser)
{
    struct rule *rule = parser->rule;
    rule->comparison = RULE_UNEQUAL;
    if (!parser->subject->units)
        return NULL;
    rule->has_limit = true;
    if (accept_word(parser, "between")) {
        rule->comparison = RULE_BETWEEN;
        return parse_range(parser);
    }
    for (size_t i = 0; parser->next->kind == TOKEN_OPERATOR && i < COUNT_OF(operators); i++) {
        if (strcmp(parser->next->text, operators[i]) == 0) {
            parser->next++;
            rule->comparison = (enum rule_comparison)i;
            return parse_amount(parser, parser->subject->units, &rule->unit, &rule->limit);
        }
    }
    rule->has_limit = false;
    if (rule->subject == RULE_SQL && rule->statistic == RULE_EACH && parser->next->kind == TOKEN_END)
        return NULL;
    struct sonde_error *err = expected(parser, "a limit (<, <=, >, >=, ==, != or between)");
    bool may_be_name = rule->names.count && rule->subject != RULE_SQL && is_name(parser->next);
    return may_be_name ? sonde_error_hint(err, "a name with spaces goes in quotes, and a scope behind the limit") : err;
}

static struct sonde_error *parse_task(struct parser *parser)
{
    struct rule *rule = parser->rule;
    const struct token *word = parser->next;
    char **task = accept_word(parser, "process")  ? &rule->process
                  : accept_word(parser, "thread") ? &rule->thread
                                                  : NULL;
    if (!task)
        return expected(parser, "'process' or 'thread'");
    if (*task)
        return text_error(word->place, "a rule takes one %s; write a rule for each", word->text);
    if (task == &rule->thread && (rule->subject == RULE_MEMORY || rule->subject == RULE_HEAP))
        return text_error(word->place, "%s belongs to a process; write 'in process'", parser->subject->word);
    return take_name(parser, "a name or a number", task);
}

static struct sonde_error *parse_moment(struct parser *parser, uint64_t *ret)
{
    const struct rule *rule = parser->rule;
    struct text_place place = parser->next->place;
    enum rule_unit unit;
    double ns = 0;
    TRY(parse_amount(parser, TIMES, &unit, &ns));
    *ret = (uint64_t)ns;
    bool has_to = rule->to || ret == &rule->to;
    return has_to && rule->to <= rule->from ? text_error(place, "'to' must lie after 'from'") : NULL;
}

static struct sonde_error *parse_scope(struct parser *parser)
{
    struct rule *rule = parser->rule;
    bool has_pairs = rule->subject == RULE_DEADLINE || rule->subject == RULE_ORDER;
    if (rule->subject == RULE_SQL || rule->subject == RULE_NO_CRASH)
        return expected(parser, "the end of the line");
    if (accept_word(parser, "in"))
        return parse_task(parser);
    if (accept_word(parser, "from"))
        return parse_moment(parser, &rule->from);
    if (accept_word(parser, "to"))
        return parse_moment(parser, &rule->to);
    if (has_pairs && accept_word(parser, "within")) {
        rule->within_thread = true;
        return expect_word(parser, "thread");
    }
    return expected(parser, has_pairs ? "'in', 'within', 'from', 'to' or the end of the line"
                                      : "'in', 'from', 'to' or the end of the line");
}

static void simplify_statistic(struct rule *rule)
{
    bool is_ceiling = rule->comparison == RULE_BELOW || rule->comparison == RULE_AT_MOST;
    bool is_floor = rule->comparison == RULE_ABOVE || rule->comparison == RULE_AT_LEAST;
    if (rule->subject == RULE_LEAKED)
        rule->statistic = RULE_TOTAL;
    else if (rule->statistic == RULE_PERCENTILE &&
             ((rule->percentile == 100 && is_ceiling) || (rule->percentile == 0 && is_floor)))
        rule->statistic = RULE_EACH;
}

static struct sonde_error *parse_rule(struct text_lexer *lexer, struct rule *rule)
{
    SCOPED(parser) parser = { .rule = rule };
    rule->place = lexer->place;
    TRY(read_line(lexer, &parser));
    TRY(parse_label(&parser));
    const struct token *first = parser.next;
    TRY(parse_statistic(&parser));
    TRY(parse_subject(&parser));
    if (rule->statistic != RULE_EACH &&
        (!parser.subject->units || (rule->subject == RULE_LEAKED && rule->statistic != RULE_TOTAL)))
        return text_error(first->place, "this kind of rule takes no '%s'; for example: %s", first->text,
                          parser.subject->example);
    TRY(parse_names(&parser));
    TRY(parse_limit(&parser));
    while (parser.next->kind != TOKEN_END)
        TRY(parse_scope(&parser));
    simplify_statistic(rule);
    rule->text = strndup((const char *)first->start, (size_t)(parser.next->start - first->start));
    return rule->text ? NULL : sonde_error_no_memory();
}

static struct sonde_error *open_rules(struct text_lexer *lexer, const char *file_name, struct bytes text)
{
    TRY(text_lexer_init_rules(lexer, file_name, text));
    if (lexer->token == TOKEN_END)
        return text_error(lexer->place, "there is no rule; for example: %s", subjects[RULE_DURATION].example);
    return NULL;
}

struct sonde_error *rules_parse(const char *file_name, struct bytes text, struct rules *ret)
{
    SCOPED(text_lexer) lexer = { 0 };
    TRY(open_rules(&lexer, file_name, text));
    while (lexer.token != TOKEN_END) {
        struct rule *rule = vec_add(&ret->all);
        TRY(rule ? parse_rule(&lexer, rule) : sonde_error_no_memory());
    }
    return NULL;
}

struct sonde_error *rule_parse(const char *origin, const char *text, struct rule *ret)
{
    SCOPED(text_lexer) lexer = { 0 };
    TRY(open_rules(&lexer, origin, bytes_of_string(text)));
    TRY(parse_rule(&lexer, ret));
    return lexer.token == TOKEN_END ? NULL : text_error(lexer.place, "give one rule at a time");
}
