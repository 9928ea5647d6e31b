/* Reads a line of numbers for each step from standard input, and prints a line of actions.
 * A line holds $line.
 *
 *     cc -std=c99 -O2 *.c -lm
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "controller.h"

enum { INPUTS = $inputs };

int main(void)
{
    static controller c;
    static char line[64 * INPUTS + 256];
    double input[INPUTS], action[CONTROLLER_ACTIONS];
    controller_reset(&c);
    for (long number = 1; fgets(line, sizeof line, stdin); number++) {
        char *rest = line + strspn(line, " \t\r\n"), *end;
        int count = 0, status;
        if (!*rest) continue;
        for (; count < INPUTS; count++, rest = end + strspn(end, " ,\t\r\n")) {
            input[count] = strtod(rest, &end);
            if (end == rest) break;
        }
        if (count < INPUTS || *rest) {
            fprintf(stderr, "line %ld: expected %d numbers: $line\n", number, INPUTS);
            return 2;
        }
        status = controller_step(&c, $arguments, action);
        if (status != CONTROLLER_OK) fprintf(stderr, "line %ld: status %d, whose bits are in the header\n", number, status);
        for (int i = 0; i < CONTROLLER_ACTIONS; i++) printf("%.17g%c", action[i], i + 1 < CONTROLLER_ACTIONS ? ' ' : '\n');
        fflush(stdout);
    }
    return 0;
}
