/* A controller written by koopmanrl $version, from $origin.
 *
$signals
 *
 * It needs $memory bytes for its state, which the caller owns, and $constants bytes of constants.$work
 * It uses no heap, little stack, and no library beyond libm and memcpy's kin. Do not compile it with -ffast-math.
 */
#ifndef CONTROLLER_H
#define CONTROLLER_H

#ifdef __cplusplus
extern "C" {
#endif

$sizes

/* What a step returns, as bits. There is an action within the bounds in every case. */
#define CONTROLLER_OK 0
#define CONTROLLER_BAD_INPUT 1     /* $fallback */
#define CONTROLLER_SOLVER_FAILED 2 /* only in predictive control: the previous plan was followed */
#define CONTROLLER_SENSOR_FAULT 4 /* likewise: a sensor is dead, unplugged or frozen, and is not steered by */
#define CONTROLLER_MODEL_MISMATCH 8 /* likewise: the plant does not answer as its model says */

/* Its fields are private. */
typedef struct {
$fields
} controller;

/* Call it before the first step, and before each new episode. */
void controller_reset(controller *c);

$step

#ifdef __cplusplus
}
#endif

#endif
