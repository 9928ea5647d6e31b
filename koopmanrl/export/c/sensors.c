/* Whether a reading is to be believed. It stands still from its anchor on, and what is trusted is from just before that. */

enum { SOUND, DOUBTFUL, BACK, MISSING, WILD, DEAD, STUCK };

/* Of sensor i, whose forecast is `expected`.
 * `last` holds the actions of the last step, and `saturated` says whether one of them was on a bound. */
static int judge(controller *c, int i, double reading, double expected, const double *last, int saturated)
{
    const double size = fabs(reading - expected) / jumps[i], before = c->innovation[i];
    const int was_at_fault = WATCHED && (c->stuck[i] || c->missing[i] >= MOST_MISSING);
    double *anchor_actions = c->anchor_actions + i * ACTIONS;
    c->innovation[i] = size;
    if (isnan(reading)) {
        c->missing[i] += c->missing[i] < MOST_MISSING;
        return c->missing[i] >= MOST_MISSING || c->stuck[i] ? DEAD : MISSING;
    }
    if (fabs(reading - c->anchor[i]) <= BAND * noise[i] * c->jumped[i]) {
        int pushed = saturated;
        for (int a = 0; a < ACTIONS; a++) pushed |= fabs(last[a] - anchor_actions[a]) > PUSH;
        c->repeats[i] = reading == c->last_reading[i] ? c->repeats[i] + 1 : 0;
        c->pushes[i] += pushed;
        c->unanswered[i] += reading - expected;
        c->stuck[i] |= c->repeats[i] >= (c->jumped[i] ? 1 : patience[i]) && c->lively[i];
        c->stuck[i] |= c->pushes[i] > patience[STATES + i] && fabs(c->unanswered[i]) > jumps[i];
    } else {
        const double change = fabs(reading - c->last_reading[i]);
        c->jumped[i] = WATCHED && size > 1 && ((change > jumps[i] && !(size < ABRUPT * before)) || c->stuck[i]);
        c->lively[i] = change > LIVELY * noise[i];
        c->anchor[i] = reading;
        memcpy(anchor_actions, last, ACTIONS * sizeof(double));
        c->trusted_state[i] = expected;
        c->trusted_bias[i] = c->bias[i];
        c->repeats[i] = c->pushes[i] = c->unanswered[i] = 0;
        c->stuck[i] = 0;
    }
    c->last_reading[i] = reading;
    c->missing[i] = 0;
    if (c->stuck[i]) return STUCK;
    if (before < CALM && size > 1) return WILD;
    if (was_at_fault && size > 1) return BACK;
    return c->jumped[i] ? DOUBTFUL : SOUND;
}
