/* Minimise x'Hx/2 + g'x with lower <= Ax <= upper, by a dual active-set method that starts from its last answer.
 *
 * With H = LL' and v = L'x, the task is to find the v nearest to `unlimited`, which is -inverse(L) g.
 * NORMALS are the rows of A inverse(L') over their LENGTHS, and `lower` and `upper` have been divided likewise. */

/* Gram-Schmidt on the active rows from this one on. Their Gram matrix would lose twice the digits. */
static void orthogonalise(controller *c, int from)
{
    for (int a = from; a < c->count[0]; a++) {
        const double *normal = NORMALS + c->active[a] * UNKNOWNS;
        const double limit = c->sides[a] > 0 ? c->upper[c->active[a]] : c->lower[c->active[a]];
        double *axis = c->axes + a * UNKNOWNS, *row = c->triangle + a * MOST_ACTIVE;
        for (int j = 0; j < UNKNOWNS; j++) axis[j] = c->sides[a] > 0 ? normal[j] : -normal[j];
        c->depths[a] = dot(UNKNOWNS, axis, c->unlimited) - (c->sides[a] > 0 ? limit : -limit);
        for (int b = 0; b < a; b++) row[b] = 0;
        for (int sweep = 0; sweep < 2; sweep++) { /* the limits of successive steps are nearly parallel */
            for (int b = 0; b < a; b++) {
                const double along = dot(UNKNOWNS, axis, c->axes + b * UNKNOWNS);
                add_times(UNKNOWNS, -along, c->axes + b * UNKNOWNS, axis);
                row[b] += along;
            }
        }
        row[a] = sqrt(dot(UNKNOWNS, axis, axis) + TOLERANCE * TOLERANCE); /* rows may depend on one another */
        for (int j = 0; j < UNKNOWNS; j++) axis[j] /= row[a];
        c->depths[a] = (c->depths[a] - dot(a, row, c->depths)) / row[a];
    }
}

/* Moves the multipliers towards those of the active rows. Returns the place of a row that has to go, or -1. */
static int blocked(controller *c)
{
    const int count = c->count[0];
    int blocking = -1;
    double share = 1, wanted[MOST_ACTIVE];
    for (int a = 0; a < count; a++) wanted[a] = c->depths[a];
    for (int a = count - 1; a >= 0; a--) {
        wanted[a] /= c->triangle[a * MOST_ACTIVE + a];
        add_times(a, -wanted[a], c->triangle + a * MOST_ACTIVE, wanted);
    }
    for (int a = 0; a < count; a++) {
        if (wanted[a] < 0 && c->multipliers[a] / (c->multipliers[a] - wanted[a]) <= share) {
            share = c->multipliers[a] / (c->multipliers[a] - wanted[a]);
            blocking = a;
        }
    }
    for (int a = 0; a < count; a++) c->multipliers[a] += share * (wanted[a] - c->multipliers[a]);
    return blocking;
}

/* Makes the row active that the solution passes most. Returns whether there is one. */
static int add_worst(controller *c)
{
    const int count = c->count[0];
    double excess = 8 * TOLERANCE * (1 + sqrt(dot(count, c->depths, c->depths)));
    c->active[count] = -1;
    for (int row = 0; row < LIMITS; row++) {
        const double value = dot(UNKNOWNS, NORMALS + row * UNKNOWNS, c->solution);
        const double above = value - c->upper[row], below = c->lower[row] - value;
        int fresh = above > excess || below > excess;
        for (int a = 0; fresh && a < count; a++) fresh = c->active[a] != row;
        if (fresh) {
            c->active[count] = row;
            c->sides[count] = above > below ? 1 : -1;
            excess = above > below ? above : below;
        }
    }
    c->multipliers[count] = 0;
    c->count[0] += c->active[count] >= 0;
    return c->count[0] > count;
}

/* Leaves v in `solution`, and returns whether it was found. */
static int solve_program(controller *c)
{
    int changed = 0;
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        orthogonalise(c, changed);
        if ((changed = blocked(c)) >= 0) {
            const int last = --c->count[0];
            c->active[changed] = c->active[last];
            c->sides[changed] = c->sides[last];
            c->multipliers[changed] = c->multipliers[last];
            continue;
        }
        changed = c->count[0];
        for (int j = 0; j < UNKNOWNS; j++) c->solution[j] = c->unlimited[j];
        for (int a = 0; a < changed; a++) add_times(UNKNOWNS, -c->depths[a], c->axes + a * UNKNOWNS, c->solution);
        if (changed == MOST_ACTIVE || !isfinite(dot(UNKNOWNS, c->solution, c->solution))) break;
        if (!add_worst(c)) return 1;
    }
    c->count[0] = 0;
    return 0;
}
