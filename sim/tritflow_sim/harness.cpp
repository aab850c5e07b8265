// The C++ harness: clocks a Verilated top module through arrays of beats. testbench.py calls it.
// Requires a little-endian host, where a port's first byte is its lowest lane.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>

#include "Vtop.h"
#ifdef RECORDS_ACTIVITY
#include "verilated_saif_c.h"
constexpr bool DRIVES_IDLE_INPUTS = false;  // Their toggles would count as activity.
#else
constexpr bool DRIVES_IDLE_INPUTS = true;
#endif

namespace {

struct Beat {  // testbench.BEAT_DTYPE
    int32_t pause, last;
    int64_t word, cycle;
};

struct Transfer {  // testbench._Transfer
    const uint8_t* data;
    Beat *inputs, *outputs;
    int64_t bytes_per_beat, input_count, output_count, max_cycles, timeout_cycles, stop_at_last;
    int64_t sent_count, received_count, cycle, overflowed;
};

struct Testbench {
    VerilatedContext context;
    std::unique_ptr<Vtop> top;
    int64_t cycle = 0;
    bool stalled = false;  // The last cycle had TVALID without TREADY, so the beat must not change.
    uint64_t previous_beat = 0;

#ifdef RECORDS_ACTIVITY
    VerilatedSaifC activity;
    int64_t half_period_ps = 0;

    void sample_activity() {
        if (!activity.isOpen()) return;
        activity.dump(context.time());
        context.timeInc(half_period_ps);
    }
#else
    [[gnu::always_inline]] void sample_activity() {}
#endif

    void evaluate_inputs() {
        top->aclk = 0;
        top->eval();
        sample_activity();
    }
    void raise_clock() {
        top->aclk = 1;
        top->eval();
        sample_activity();
        ++cycle;
    }
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Testbench* testbench_open(int seed) {
    Testbench* testbench = new Testbench;
    testbench->context.threads(1);
    testbench->context.fatalOnError(false);  // An $error must not abort the Python process.
    testbench->context.randReset(2);
    testbench->context.randSeed(seed);
    const char* arguments[] = {"+no_logs"};  // For the probe, if the design is inside one.
    testbench->context.commandArgs(1, arguments);
#ifdef RECORDS_ACTIVITY
    testbench->context.traceEverOn(true);
#endif
    testbench->top = std::make_unique<Vtop>(&testbench->context);
    return testbench;
}

void testbench_close(Testbench* testbench) {
    Verilated::threadContextp(&testbench->context);
    delete testbench;
}

void testbench_reset(Testbench* testbench) {
    Vtop& top = *testbench->top;
    Verilated::threadContextp(&testbench->context);
    top.aresetn = top.s_axis_tvalid = top.s_axis_tlast = top.m_axis_tready = 0;
    testbench->evaluate_inputs();
    testbench->raise_clock();
    top.aresetn = 1;
    testbench->stalled = false;
}

#ifdef RECORDS_ACTIVITY
void testbench_start_activity(Testbench* testbench, const char* path, int64_t half_period_ps) {
    Verilated::threadContextp(&testbench->context);
    testbench->half_period_ps = half_period_ps;
    testbench->top->trace(&testbench->activity, /*levels=*/99);
    testbench->activity.set_time_resolution("1ps");
    testbench->activity.open(path);
}

void testbench_finish_activity(Testbench* testbench) {
    Verilated::threadContextp(&testbench->context);
    testbench->sample_activity();  // Ends the last half period.
    testbench->activity.close();
}
#endif

// Returns false if a stalled output beat changed, or if a FIFO `overflowed`.
bool testbench_transfer(Testbench* testbench, Transfer* transfer) {
    Vtop& top = *testbench->top;
    Verilated::threadContextp(&testbench->context);
    int64_t idle_cycles = 0;
    int64_t remaining_cycles = transfer->max_cycles;
    for (; remaining_cycles > 0 && idle_cycles < transfer->timeout_cycles;
         --remaining_cycles, ++idle_cycles) {
        const int64_t input_index = transfer->sent_count, output_index = transfer->received_count;
        Beat* input =
            input_index < transfer->input_count ? transfer->inputs + input_index : nullptr;
        Beat* output =
            output_index < transfer->output_count ? transfer->outputs + output_index : nullptr;
        if (!input && !output) break;

        top.s_axis_tvalid = input && !input->pause;
        top.m_axis_tready = output && !output->pause;
        if (top.s_axis_tvalid) {
            const size_t size = std::min<size_t>(transfer->bytes_per_beat, sizeof top.s_axis_tdata);
            const uint8_t* data = transfer->data + input_index * transfer->bytes_per_beat;
            std::memcpy(&top.s_axis_tdata, data, size);
            top.s_axis_tlast = input->last;
        } else if (DRIVES_IDLE_INPUTS) {
            // Random bits, which the design must ignore while TVALID is low.
            const uint64_t random_bits = VL_RANDOM_Q();
            std::memset(&top.s_axis_tdata, random_bits >> 8, transfer->bytes_per_beat);
            top.s_axis_tlast = random_bits & 1;
        }
        testbench->evaluate_inputs();

        const uint64_t beat = uint64_t{top.m_axis_tlast} << 32 | top.m_axis_tdata;
        transfer->cycle = testbench->cycle;
        if (testbench->stalled && (!top.m_axis_tvalid || beat != testbench->previous_beat))
            return false;
        testbench->stalled = top.m_axis_tvalid && !top.m_axis_tready;
        testbench->previous_beat = beat;

        if (input && input->pause) {
            --input->pause, idle_cycles = 0;
        } else if (input && top.s_axis_tready) {
            input->cycle = testbench->cycle;
            ++transfer->sent_count, idle_cycles = 0;
        }
        if (output && top.m_axis_tvalid && output->pause) {
            --output->pause, idle_cycles = 0;
        } else if (output && top.m_axis_tvalid) {
            const int32_t word = static_cast<int32_t>(top.m_axis_tdata);
            *output = {0, top.m_axis_tlast, word, testbench->cycle};
            ++transfer->received_count, idle_cycles = 0;
            if (transfer->stop_at_last && output->last) remaining_cycles = 0;
        }
        testbench->raise_clock();
        transfer->overflowed = testbench->context.gotError();
        if (transfer->overflowed) return false;
    }
    return true;
}
}
#pragma GCC visibility pop
