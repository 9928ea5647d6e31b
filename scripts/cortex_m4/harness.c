/* Runs the controller on a bare Cortex-M4F. Each step reads a Question from the host, and writes an Answer. */
#include <stddef.h>
#include <stdint.h>

#include "controller.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)
#define TIMER_RELOAD REGISTER(0x40000008)
enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, PAINTED = 4096, PAINT = 0x5A5A5A5A };

typedef struct { REAL observation[CONTROLLER_STATES], target[CONTROLLER_STATES]; } Question;
typedef struct { REAL action[CONTROLLER_ACTIONS]; uint32_t status, ticks, stack, state; } Answer;

extern uint32_t stack_top;

static int semihost(int call, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const uintptr_t arguments[] = {first, second, third};
    register int r0 __asm__("r0") = call;
    register uintptr_t r1 __asm__("r1") = call == EXIT ? first : (uintptr_t)arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void stop(void)
{
    semihost(EXIT, 0x20026, 0, 0);
}

static __attribute__((noinline)) void serve(void)
{
    static controller c;
    Question question;
    Answer answer = {.state = sizeof c};
    const int input = semihost(OPEN, (uintptr_t) ":tt", 0, 3), output = semihost(OPEN, (uintptr_t) ":tt", 4, 3);
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int i = 1; i <= PAINTED; i++) top[-i] = PAINT;
    controller_reset(&c);
    while (!semihost(READ, input, (uintptr_t)&question, sizeof question)) {
        const uint32_t before = TIMER_VALUE;
        int depth = PAINTED;
        answer.status = controller_step(&c, question.observation, question.target, NULL, NULL, answer.action);
        answer.ticks = before - TIMER_VALUE;
        while (top[-depth] == PAINT) depth--;
        answer.stack = 4 * depth;
        semihost(WRITE, output, (uintptr_t)&answer, sizeof answer);
    }
}

void start(void)
{
    COPROCESSOR_ACCESS |= 0xF << 20;
    TIMER_RELOAD = TIMER_VALUE = UINT32_MAX;
    TIMER_CONTROL = 1;
    __asm__ volatile("dsb; isb");
    serve();
    stop();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {&stack_top, start, stop, stop};
