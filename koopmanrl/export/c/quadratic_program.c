/* Minimise x'Hx/2 + g'x with lower <= Ax <= upper, by a dual active-set method.
 *
 * With H = LL' and w = L'x + inverse(L) g, the task is to find the shortest w within the limits. */

/* The multipliers of the `count` active rows, dropping those that no longer press. Returns their count, or -1. */
static int settle(controller *c, int count)
{
    for (;;) {
        int blocking = -1;
        double share = 1;
        for (int a = 0; a < count; a++) {
            const int row = c->active[a];
            for (int b = 0; b <= a; b++)
                c->gram[a * count + b] = c->sides[a] * c->sides[b]
                                         * dot(UNKNOWNS, c->matrix + row * UNKNOWNS, c->matrix + c->active[b] * UNKNOWNS);
            c->gram[a * count + a] += 1e-12; /* rows may depend on one another */
            c->wanted[a] = c->sides[a] > 0 ? -c->upper[row] : c->lower[row];
        }
        if (!cholesky(count, c->gram)) return -1;
        divide_by_factor(count, c->gram, c->wanted);
        divide_by_transposed_factor(count, c->gram, c->wanted);
        for (int a = 0; a < count; a++) {
            if (c->wanted[a] < 0 && c->multipliers[a] / (c->multipliers[a] - c->wanted[a]) <= share) {
                share = c->multipliers[a] / (c->multipliers[a] - c->wanted[a]);
                blocking = a;
            }
        }
        for (int a = 0; a < count; a++) c->multipliers[a] += share * (c->wanted[a] - c->multipliers[a]);
        if (blocking < 0) return count;
        count--;
        c->active[blocking] = c->active[count];
        c->sides[blocking] = c->sides[count];
        c->multipliers[blocking] = c->multipliers[count];
    }
}

/* From hessian, gradient, matrix, lower and upper, which it overwrites, to solution. Returns whether it was found. */
static int solve_program(controller *c)
{
    double *w = c->solution;
    int count = 0;
    if (!cholesky(UNKNOWNS, c->hessian)) return 0;
    divide_by_factor(UNKNOWNS, c->hessian, c->gradient);
    for (int row = 0; row < LIMITS; row++) {
        double *normal = c->matrix + row * UNKNOWNS, length, shift;
        divide_by_factor(UNKNOWNS, c->hessian, normal);
        length = sqrt(dot(UNKNOWNS, normal, normal));
        shift = dot(UNKNOWNS, normal, c->gradient);
        for (int j = 0; j < UNKNOWNS; j++) normal[j] /= length;
        c->lower[row] = (c->lower[row] + shift) / length;
        c->upper[row] = (c->upper[row] + shift) / length;
    }
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        int worst = -1, side = 0;
        double excess;
        for (int j = 0; j < UNKNOWNS; j++) w[j] = 0;
        for (int a = 0; a < count; a++)
            add_times(UNKNOWNS, -c->sides[a] * c->multipliers[a], c->matrix + c->active[a] * UNKNOWNS, w);
        excess = 1e-9 * (1 + sqrt(dot(UNKNOWNS, w, w)));
        for (int row = 0; row < LIMITS; row++) {
            const double value = dot(UNKNOWNS, c->matrix + row * UNKNOWNS, w);
            const double above = value - c->upper[row], below = c->lower[row] - value;
            int fresh = above > excess || below > excess;
            for (int a = 0; fresh && a < count; a++) fresh = c->active[a] != row;
            if (fresh) {
                worst = row;
                side = above > below ? 1 : -1;
                excess = above > below ? above : below;
            }
        }
        if (worst < 0) {
            add_times(UNKNOWNS, -1, c->gradient, w);
            divide_by_transposed_factor(UNKNOWNS, c->hessian, w);
            return isfinite(dot(UNKNOWNS, w, w));
        }
        if (count == MOST_ACTIVE) return 0;
        c->active[count] = worst;
        c->sides[count] = side;
        c->multipliers[count] = 0;
        if ((count = settle(c, count + 1)) < 0) return 0;
    }
    return 0;
}
