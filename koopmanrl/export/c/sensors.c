/* Whether a reading is to be believed. It stands still from its anchor on, and what is trusted is from just before that. */

enum { SOUND, DOUBTFUL, BACK, MISSING, WILD, DEAD, STUCK, WAITING };

static double most_missing(const controller *c, int i)
{
    return clip(OVERDUE * c->interval[i], MOST_MISSING, HUGE_VAL);
}

static int is_dead(const controller *c, int i)
{
    return (double)c->missing[i] >= most_missing(c, i);
}

static int is_slow(const controller *c, int i)
{
    return c->interval[i] >= SLOW && !is_dead(c, i);
}

/* The usual interval follows those between the readings. An outage counts as no more than a late one. */
static void note_reading(controller *c, int i)
{
    double interval = (double)(c->missing[i] + 1);
    if (c->readings[i] > 1) interval = c->interval[i] + PACE_RATE * (clip(interval, 1, most_missing(c, i)) - c->interval[i]);
    c->interval[i] = c->readings[i] ? clip(interval, 1, LONGEST_INTERVAL) : FIRST_INTERVAL;
    c->interval[i] = clip(c->interval[i], declared[i], HUGE_VAL);
    c->readings[i] += c->readings[i] < 2;
    c->missing[i] = 0;
}

/* Of sensor i, whose forecast is `expected`.
 * `last` holds the actions of the last step, and `saturated` says whether one of them was on a bound. */
static int check(controller *c, int i, double reading, double expected, const double *last, int saturated)
{
    const double size = fabs(reading - expected) / jumps[i], before = c->innovation[i];
    const double change = fabs(reading - c->last_reading[i]), distance = fabs(reading - c->anchor[i]);
    const double scatter = c->scatter[i] + FORGETTING * (fmin(change, jumps[i]) - c->scatter[i]);
    const int was_at_fault = WATCHED && (c->stuck[i] || is_dead(c, i));
    double *anchor_actions = c->anchor_actions + i * ACTIONS;
    if (!(isnan(reading) && is_slow(c, i))) c->innovation[i] = size;
    if (isnan(reading)) {
        c->missing[i] += !is_dead(c, i);
        if (is_dead(c, i) || c->stuck[i]) return DEAD;
        return is_slow(c, i) && c->readings[i] > 1 ? WAITING : MISSING;
    }
    if (distance <= (c->jumped[i] ? fmax(BAND * noise[i], SCATTERS * c->scatter[i]) : 0)) {
        const int exact = !(c->lively[i] || c->jumped[i]) && isfinite(patience[i]);
        int pushed = saturated, ignored;
        for (int a = 0; a < ACTIONS; a++) pushed |= fabs(last[a] - anchor_actions[a]) > (exact ? NUDGE : PUSH);
        c->away[i] = 0;
        c->repeats[i] = change > 0 ? 0 : c->repeats[i] + 1;
        c->pushes[i] += (double)pushed;
        c->unanswered[i] += reading - expected;
        ignored = c->pushes[i] > patience[MEASURED + i];
        c->stuck[i] |= c->repeats[i] >= (c->jumped[i] ? 1 : patience[i]) && (c->lively[i] || ignored);
        c->stuck[i] |= ignored && fabs(c->unanswered[i]) > jumps[i];
        c->scatter[i] = scatter;
    } else if (c->jumped[i] && c->away[i] + 1 < AWAY && !(c->stuck[i] && size <= 1 && distance > jumps[i])) {
        c->away[i]++;
        c->scatter[i] = scatter;
    } else {
        c->jumped[i] = WATCHED && size > 1 && ((change > jumps[i] && !(size < ABRUPT * before)) || c->stuck[i]);
        c->lively[i] = change > LIVELY * noise[i];
        c->anchor[i] = reading;
        memcpy(anchor_actions, last, ACTIONS * sizeof(double));
        c->trusted_state[i] = expected;
        c->trusted_bias[i] = c->bias[i];
        c->repeats[i] = c->pushes[i] = c->unanswered[i] = c->scatter[i] = 0;
        c->stuck[i] = c->away[i] = 0;
    }
    c->last_reading[i] = reading;
    note_reading(c, i);
    if (c->stuck[i]) return STUCK;
    if (before < CALM && size > 1) return WILD;
    if (was_at_fault && size > 1) return BACK;
    return c->jumped[i] ? DOUBTFUL : SOUND;
}
