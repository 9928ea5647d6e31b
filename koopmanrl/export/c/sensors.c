/* Whether a reading is to be believed. It stands still from its anchor on, and what is trusted is from just before that. */

enum { SOUND, DOUBTFUL, BACK, MISSING, WILD, DEAD, STUCK };

/* Of sensor i, whose forecast is `expected`.
 * `last` holds the actions of the last step, and `saturated` says whether one of them was on a bound. */
static int check(controller *c, int i, double reading, double expected, const double *last, int saturated)
{
    const double size = fabs(reading - expected) / jumps[i], before = c->innovation[i];
    const double change = fabs(reading - c->last_reading[i]), distance = fabs(reading - c->anchor[i]);
    const double scatter = c->scatter[i] + FORGETTING * (fmin(change, jumps[i]) - c->scatter[i]);
    const int was_at_fault = WATCHED && (c->stuck[i] || c->missing[i] >= MOST_MISSING);
    double *anchor_actions = c->anchor_actions + i * ACTIONS;
    c->innovation[i] = size;
    if (isnan(reading)) {
        c->missing[i] += c->missing[i] < MOST_MISSING;
        return c->missing[i] >= MOST_MISSING || c->stuck[i] ? DEAD : MISSING;
    }
    if (distance <= (c->jumped[i] ? fmax(BAND * noise[i], SCATTERS * c->scatter[i]) : 0)) {
        const int exact = !(c->lively[i] || c->jumped[i]) && isfinite(patience[i]);
        int pushed = saturated, ignored;
        for (int a = 0; a < ACTIONS; a++) pushed |= fabs(last[a] - anchor_actions[a]) > (exact ? NUDGE : PUSH);
        c->away[i] = 0;
        c->repeats[i] = change > 0 ? 0 : c->repeats[i] + 1;
        c->pushes[i] += pushed;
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
    c->missing[i] = 0;
    if (c->stuck[i]) return STUCK;
    if (before < CALM && size > 1) return WILD;
    if (was_at_fault && size > 1) return BACK;
    return c->jumped[i] ? DOUBTFUL : SOUND;
}
