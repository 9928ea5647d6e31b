/* A `line` holds rows of states and inputs, in scaled units, and the present is its row NOW.
 * `free` is that line with every move at zero. `setpoints` has a row for each step from now on. */

enum { START = NOW * WIDTH };

/* Of the states, the actions and the actions before them, so many steps from now. */
static double reference_at(const controller *c, int step, int j)
{
    return j < MEASURED ? clip(c->setpoints[step * MEASURED + j], lowest[j], highest[j]) + c->lag[j] : c->reference[j];
}
