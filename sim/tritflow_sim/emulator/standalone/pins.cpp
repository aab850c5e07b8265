// Clocks a Verilated tritflow_board, and models the USB bridge's UART on its pins. pins.py calls it.

#include <cstdint>
#include <memory>

#include "Vtop.h"

namespace {

constexpr int BITS_PER_BYTE = 10;  // With the start and stop bits.

struct Step {  // pins._Step
    const uint8_t* input;
    uint8_t* output;
    int64_t input_count, cycle_count, button_level;
    double bits_per_cycle;
    int64_t sent_count, received_count, idle_cycles, leds;
};

struct Board {
    VerilatedContext context;
    std::unique_ptr<Vtop> top;
    // The time since each direction's start bit began, in bits.
    double send_time = BITS_PER_BYTE, receive_time = 0;
    unsigned send_bits = 0, receive_bits = 0;
    int receive_index = -1;  // The next bit to sample, or -1 between bytes.
    bool previous_tx = false;
    int64_t idle_cycles = 0;

    void drive_rx(Step* step) {
        if (send_time >= BITS_PER_BYTE && step->sent_count < step->input_count) {
            send_bits = 0x200 | step->input[step->sent_count++] << 1;
            send_time -= BITS_PER_BYTE;
        }
        const bool is_sending = send_time < BITS_PER_BYTE;
        top->uart_rx = !is_sending || (send_bits >> int(send_time) & 1);
        if (is_sending) send_time += step->bits_per_cycle, idle_cycles = 0;
    }

    void sample_tx(Step* step) {
        const bool tx = top->uart_tx;
        if (receive_index < 0 && previous_tx && !tx)
            receive_index = 0, receive_time = 0, receive_bits = 0;
        previous_tx = tx;
        if (receive_index < 0) return;
        idle_cycles = 0;
        receive_time += step->bits_per_cycle;
        if (receive_time <= receive_index + 0.5) return;
        receive_bits |= tx << receive_index;
        const bool is_glitch = receive_index == 0 && tx;
        const bool is_stop_bit = ++receive_index == BITS_PER_BYTE;
        if (is_stop_bit && tx) step->output[step->received_count++] = receive_bits >> 1;
        if (is_stop_bit || is_glitch) receive_index = -1;
    }
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Board* board_open(int seed) {
    Board* board = new Board;
    board->context.threads(1);
    board->context.fatalOnError(false);  // An $error must not abort the Python process.
    board->context.randReset(2);
    board->context.randSeed(seed);
    board->top = std::make_unique<Vtop>(&board->context);
    return board;
}

void board_close(Board* board) {
    Verilated::threadContextp(&board->context);
    delete board;
}

void board_run(Board* board, Step* step) {
    Vtop& top = *board->top;
    Verilated::threadContextp(&board->context);
#ifdef HAS_RESET_BUTTON
    top.reset_button = step->button_level;
#endif
    for (int64_t cycle = 0; cycle < step->cycle_count; ++cycle, ++board->idle_cycles) {
        board->drive_rx(step);
        top.clk = 0;
        top.eval();
        top.clk = 1;
        top.eval();
        board->sample_tx(step);
    }
    step->idle_cycles = board->idle_cycles;
    step->leds = top.leds;
}
}
#pragma GCC visibility pop
