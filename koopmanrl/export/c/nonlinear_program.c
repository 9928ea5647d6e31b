/* The program of a model that is linearised along the plan `before`.
 * `effects` says how each number of the line, from NOW on, follows the moves. */

#define NORMALS c->normals
#define LENGTHS c->lengths

static void forecast(controller *c)
{
    memset(c->effects, 0, sizeof c->effects);
    for (int step = 0; step <= HORIZON; step++)
        for (int i = 0; i < ACTIONS; i++)
            for (int knot = 0; knot < KNOTS; knot++)
                c->effects[(step * WIDTH + STATES + i) * MOVES + knot * ACTIONS + i] = basis[step * KNOTS + knot];
    for (int row = START; row < START + HORIZON * WIDTH; row += WIDTH) {
        for (int j = 0; j < READS; j++) c->point[j] = c->before[row + reads[j]];
        tangent(c);
        for (int i = 0; i < STATES; i++) {
            double value = c->offsets[i] + c->bias[i], *effect = c->effects + (row + WIDTH + i - START) * MOVES;
            for (int j = 0; j < READS; j++) {
                const int source = row + reads[j];
                value += c->jacobian[i * READS + j] * c->free[source];
                if (source >= START) add_times(MOVES, c->jacobian[i * READS + j], c->effects + (source - START) * MOVES, effect);
            }
            c->free[row + WIDTH + i] = value;
        }
    }
}

/* Adds to the Hessian, and takes the gradient from `unlimited`. */
static void add_costs(controller *c, int rank, int size, const double *weights, int step)
{
    for (; rank > 0; rank--, weights += size) {
        double value = 0, effect[MOVES] = {0};
        for (int j = 0; j < size; j++) {
            const int source = START + step * WIDTH + costed[j];
            if (weights[j] == 0) continue;
            value += weights[j] * (c->free[source] - reference_at(c, step, j));
            if (source >= START) add_times(MOVES, weights[j], c->effects + (source - START) * MOVES, effect);
        }
        for (int a = 0; a < MOVES; a++) {
            if (effect[a] == 0) continue;
            c->unlimited[a] -= effect[a] * value;
            add_times(a + 1, effect[a], effect, c->hessian + a * UNKNOWNS);
        }
    }
}

/* Returns whether the Hessian could be factorised. */
static int condense(controller *c)
{
    double total = 0, *normal = c->normals;
    forecast(c);
    memset(c->hessian, 0, sizeof c->hessian);
    memset(c->unlimited, 0, sizeof c->unlimited);
    for (int step = 0; step < HORIZON; step++) add_costs(c, RANK, STATES + 2 * ACTIONS, stage, step);
    add_costs(c, STATES, STATES, final, HORIZON);
    for (int a = 0; a < MOVES; a++) total += c->hessian[a * (UNKNOWNS + 1)] *= 1 + ROUNDING;
    for (int a = 0; a < UNKNOWNS; a++) c->hessian[a * (UNKNOWNS + 1)] += a < MOVES ? DAMPING * total / MOVES : STIFFNESS;
    if (!cholesky(UNKNOWNS, c->hessian)) return 0;
    divide_by_factor(UNKNOWNS, c->hessian, c->unlimited);

    memset(c->normals, 0, sizeof c->normals);
    for (int a = 0; a < MOVES; a++, normal += UNKNOWNS) normal[a] = 1;
    for (int k = 0; k < RATES; k++, normal += UNKNOWNS) {
        normal[rated[k] + ACTIONS] = 1;
        normal[rated[k]] = -1;
    }
    for (int k = 0; k < STATE_LIMITS; k++, normal += UNKNOWNS) {
        add_times(MOVES, signs[k], c->effects + (limited[k] - START) * MOVES, normal);
        normal[MOVES + slacks[k]] = -1;
    }
    for (int row = 0; row < LIMITS; row++) {
        normal = c->normals + row * UNKNOWNS;
        divide_by_factor(UNKNOWNS, c->hessian, normal);
        c->lengths[row] = sqrt(dot(UNKNOWNS, normal, normal));
        for (int j = 0; j < UNKNOWNS; j++) normal[j] /= c->lengths[row];
    }
    return 1;
}

static void follow(controller *c, const double *moves)
{
    for (int j = 0; j < (HORIZON + 1) * WIDTH; j++)
        c->line[START + j] = c->free[START + j] + dot(MOVES, c->effects + j * MOVES, moves);
}
