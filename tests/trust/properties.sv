// Formal properties of the stream blocks. Every input of a prove_* module is unconstrained in every
// cycle, including the resets, and the blocks' registers power up with arbitrary contents. An
// assertion's label starts with the name of its property group: hold, count or order.

// Words are output in input order: none is lost, duplicated, spurious, modified or late.
// The scoreboard tracks one word that the prover selects, so the proof covers all words.
module scoreboard #(
    parameter int WIDTH = 1, MAX_PUSH_COUNT = 1, TIMEOUT_CYCLES = 4
) (
    input wire clk, rst,
    input wire [3:0] push_count,
    input wire [MAX_PUSH_COUNT*WIDTH-1:0] push_words,
    input wire out_valid, pop,
    input wire [WIDTH-1:0] out_word,
    output logic [3:0] occupancy
);
  (* anyseq *) wire [3:0] track_index;
  logic tracking;
  logic [3:0] words_ahead;
  logic [4:0] wait_cycles;
  logic [WIDTH-1:0] tracked_word;

  always_ff @(posedge clk) begin
    occupancy   <= rst ? 0 : occupancy + push_count - pop;
    wait_cycles <= rst || out_valid || occupancy == 0 ? 0 : wait_cycles + 1;
    // Stale values are cleared, which reduces the state space.
    if (rst || (tracking && pop && words_ahead == 0)) {tracking, words_ahead, tracked_word} <= 0;
    else if (tracking) words_ahead <= words_ahead - pop;
    else if (track_index < push_count) begin
      {tracking, words_ahead} <= {1'b1, 4'(occupancy + track_index - pop)};
      tracked_word <= push_words[track_index*WIDTH+:WIDTH];
    end
  end

  always_comb if (!rst) begin
    count_no_underflow: assert (!out_valid || occupancy != 0);
    order_preserved: assert (!(out_valid && tracking && words_ahead == 0) || out_word == tracked_word);
    count_no_timeout: assert (wait_cycles <= TIMEOUT_CYCLES);
  end
endmodule

// Both ports, around a layer that outputs each byte's least significant bit as a logit. With
// PLANE_COUNT > 1, the bytes are pixels of that many channels, and are expected channel by channel.
module prove_ports #(
    parameter int BYTES_PER_BEAT = 1, FRAME_BYTES = 2, INTERVAL = 1, MAX_FRAMES = 2, PLANE_COUNT = 1,
    parameter int DEPTH =
        PLANE_COUNT > 1 ? MAX_FRAMES * FRAME_BYTES : 2 ** $clog2(MAX_FRAMES * FRAME_BYTES + 1)
) (
    input wire clk, aresetn, s_axis_tvalid, s_axis_tlast, m_axis_tready,
    input wire [8*BYTES_PER_BEAT-1:0] s_axis_tdata
);
  localparam int BEATS_PER_FRAME = (FRAME_BYTES + BYTES_PER_BEAT - 1) / BYTES_PER_BEAT;
  localparam int PIXEL_COUNT = FRAME_BYTES / PLANE_COUNT;
  localparam int TIMEOUT_CYCLES = 8 + FRAME_BYTES * INTERVAL + (PLANE_COUNT > 1 ? FRAME_BYTES : 0);

  wire s_axis_tready, m_axis_tvalid, m_axis_tlast;
  wire [31:0] m_axis_tdata;
  wire valid, data, frame_status_valid, frame_status_last, frame_status_dropped, frame_retired;
  tritflow_input_port #(
      .BYTES_PER_BEAT(BYTES_PER_BEAT), .LINE_LENGTH(FRAME_BYTES), .ELEMENT_WIDTH(1),
      .INTERVAL(INTERVAL), .MAX_FRAMES(MAX_FRAMES)
  ) source (.out_valid(valid), .out_data(data), .*);
  tritflow_output_port #(
      .WIDTH(1), .LOGIT_COUNT(FRAME_BYTES), .MAX_FRAMES(MAX_FRAMES), .PLANE_COUNT(PLANE_COUNT),
      .DEPTH(DEPTH)
  ) sink (.in_valid(valid), .in_data(data), .*);

  // Reference model: the end of a frame pushes its expected {TLAST, dropped, bit} words.
  logic [1:0] beat_index;
  logic [BEATS_PER_FRAME*BYTES_PER_BEAT-1:0] frame_q, frame;
  logic [3*FRAME_BYTES-1:0] expected_words;
  wire accept = s_axis_tvalid && s_axis_tready;
  wire last_beat = beat_index == BEATS_PER_FRAME - 1;
  wire frame_end = accept && (last_beat || s_axis_tlast);
  always_comb begin
    frame = frame_q;
    for (int i = 0; i < BEATS_PER_FRAME * BYTES_PER_BEAT; i++)
      if (i / BYTES_PER_BEAT == beat_index) frame[i] = s_axis_tdata[i%BYTES_PER_BEAT*8];
    for (int i = 0; i < FRAME_BYTES; i++)
      expected_words[3*i+:3] = !last_beat ? 3'b110 : {
        s_axis_tlast && i == FRAME_BYTES - 1, 1'b0, frame[i%PIXEL_COUNT*PLANE_COUNT+i/PIXEL_COUNT]
      };
  end

  wire [3:0] occupancy;
  scoreboard #(.WIDTH(3), .MAX_PUSH_COUNT(FRAME_BYTES), .TIMEOUT_CYCLES(TIMEOUT_CYCLES)) logits (
      .clk, .rst(!aresetn), .push_count(!frame_end ? 4'd0 : last_beat ? 4'(FRAME_BYTES) : 4'd1),
      .push_words(expected_words), .occupancy,
      .out_valid(m_axis_tvalid), .pop(m_axis_tvalid && m_axis_tready),
      .out_word({m_axis_tlast, m_axis_tdata[31], m_axis_tdata[0]}));

  logic past_valid = 0, stalled;
  logic [32:0] previous_output;
  logic [4:0] not_ready_cycles;
  always_ff @(posedge clk) begin
    past_valid       <= 1;
    beat_index       <= !aresetn || frame_end ? 0 : beat_index + accept;
    stalled          <= aresetn && m_axis_tvalid && !m_axis_tready;
    previous_output  <= {m_axis_tlast, m_axis_tdata};
    not_ready_cycles <= !aresetn || s_axis_tready || occupancy != 0 ? 0 : not_ready_cycles + 1;
    if (accept) frame_q <= frame;
  end

  always_comb begin
    assume (past_valid || !aresetn);
    if (aresetn) begin
      hold_when_stalled:
      assert (!stalled || {m_axis_tvalid, m_axis_tlast, m_axis_tdata} == {1'b1, previous_output});
      count_no_deadlock: assert (not_ready_cycles <= TIMEOUT_CYCLES);
    end
  end
endmodule

// Between layers, data follows valid by one cycle, and is held until the next beat.
module stream_monitor #(
    parameter int WIDTH = 1
) (
    input wire clk, rst, valid,
    input wire [WIDTH-1:0] data,
    output logic data_valid, hold_violation
);
  logic started, past_valid = 0;
  logic [WIDTH-1:0] previous_data;
  always_ff @(posedge clk) begin
    {past_valid, previous_data} <= {1'b1, data};
    {data_valid, started} <= rst ? 0 : {valid, started || data_valid};
  end
  assign hold_violation = !rst && started && !data_valid && data != previous_data;
  always_comb assume (past_valid || rst);
endmodule

// Assumption, which the compiler guarantees: the FIFO is never full.
module prove_fifo #(
    parameter int DEPTH = 4, INTERVAL = 2
) (
    input wire clk, rst, in_valid, in_data
);
  wire out_valid, out_data, push, pop, hold_violation;
  wire [3:0] occupancy;
  tritflow_fifo #(.WIDTH(1), .DEPTH(DEPTH), .INTERVAL(INTERVAL)) fifo (.*);
  stream_monitor source (
      .clk, .rst, .valid(in_valid), .data(in_data), .data_valid(push), .hold_violation());
  stream_monitor sink (
      .clk, .rst, .valid(out_valid), .data(out_data), .data_valid(pop), .hold_violation);
  scoreboard #(.TIMEOUT_CYCLES(INTERVAL + 1)) beats (
      .clk, .rst, .push_count(4'(push)), .push_words(in_data), .out_valid(pop), .pop,
      .out_word(out_data), .occupancy);

  always_comb begin
    assume (!in_valid || occupancy + push - pop - out_valid < DEPTH - 1);
    hold_between_beats: assert (!hold_violation);
  end
endmodule

// A join of two operands, with the queue of operand number OPERAND. The other operand's `available`
// is unconstrained, which covers any queue. A beat must fire exactly when its operands are present
// and its interval has passed, and must deliver the next word of each operand that it reads.
// Assumption, which the compiler guarantees: the queue is never full.
module prove_join #(
    parameter int DEPTH = 3, ROW_COUNT = 1, COLUMN_COUNT = 2, FOLD_COUNT = 1, START_DELAY = 2,
    parameter int FOLD_INTERVAL = 1, PIXEL_INTERVAL = 1, ROW_INTERVAL = 2, FRAME_INTERVAL = 3,
    parameter int OPERAND = 0,
    parameter int FIRST_OPERAND_FOLDS = 0  // If not 0, the operands supply the folds in turn.
) (
    input wire clk, rst, in_valid, in_data, other_available
);
  wire [1:0] pop;
  wire queue_available, queue_valid, out_valid, out_data;
  wire [1:0] available =
      OPERAND ? {queue_available, other_available} : {other_available, queue_available};
  tritflow_queue #(.WIDTH(1), .DEPTH(DEPTH)) queue (
      .available(queue_available), .pop(pop[OPERAND]), .out_valid(queue_valid), .*);
  tritflow_join #(
      .ROW_COUNT(ROW_COUNT), .COLUMN_COUNT(COLUMN_COUNT), .FOLD_COUNT(FOLD_COUNT),
      .FOLD_INTERVAL(FOLD_INTERVAL), .PIXEL_INTERVAL(PIXEL_INTERVAL), .ROW_INTERVAL(ROW_INTERVAL),
      .FRAME_INTERVAL(FRAME_INTERVAL), .START_DELAY(START_DELAY),
      .SEQUENTIAL(FIRST_OPERAND_FOLDS != 0),
      .LAST_FOLDS({32'(FOLD_COUNT - 1), 32'(FIRST_OPERAND_FOLDS - 1)})
  ) join_control (.*);

  // Reference model: the operands of the next beat, and the cycles that must pass before it.
  logic [3:0] beat_index, wait_cycles;
  logic started, other_available_q;
  wire [3:0] next_index = beat_index + 4'd1;
  wire last_beat = next_index == ROW_COUNT * COLUMN_COUNT * FOLD_COUNT;
  wire [1:0] operands = FIRST_OPERAND_FOLDS == 0 ? 2'b11
      : beat_index % FOLD_COUNT < FIRST_OPERAND_FOLDS ? 2'b01 : 2'b10;
  wire push, delivered, hold_violation;
  wire [3:0] occupancy;
  wire has_operands = (!operands[OPERAND] || occupancy > delivered)
      && (!operands[1-OPERAND] || other_available_q);
  always_ff @(posedge clk) begin
    other_available_q <= !rst && other_available;
    if (out_valid) begin
      {started, beat_index} <= {1'b1, last_beat ? 4'd0 : next_index};
      wait_cycles <= (last_beat ? FRAME_INTERVAL
          : next_index % (COLUMN_COUNT * FOLD_COUNT) == 0 ? ROW_INTERVAL
          : next_index % FOLD_COUNT == 0 ? PIXEL_INTERVAL : FOLD_INTERVAL) - 1;
    end else if (wait_cycles != 0 && (started || has_operands)) wait_cycles <= wait_cycles - 1;
    if (rst) {started, beat_index, wait_cycles} <= {5'd0, 4'(START_DELAY)};
  end

  stream_monitor source (
      .clk, .rst, .valid(in_valid), .data(in_data), .data_valid(push), .hold_violation());
  stream_monitor sink (
      .clk, .rst, .valid(out_valid && operands[OPERAND]), .data(out_data), .data_valid(delivered),
      .hold_violation);
  // A word may wait for the other operand indefinitely, so count_on_time replaces the timeout.
  scoreboard #(.TIMEOUT_CYCLES(31)) words (
      .clk, .rst, .push_count(4'(push)), .push_words(in_data), .out_valid(delivered),
      .pop(delivered), .out_word(out_data), .occupancy);

  always_comb begin
    assume (!in_valid || occupancy + push - delivered - queue_valid < DEPTH - 1);
    hold_between_beats: assert (!hold_violation);
    if (!rst) count_on_time: assert (out_valid == (has_operands && wait_cycles == 0));
  end
endmodule

// Assumption, which the compiler guarantees: input beats are held, COUNT * INTERVAL cycles apart.
module prove_serializer #(
    parameter int COUNT = 3, INTERVAL = 1
) (
    input wire clk, rst, in_valid,
    input wire [COUNT-1:0] in_data
);
  wire out_valid, out_data, push, pop, input_hold_violation, hold_violation;
  tritflow_serializer #(.WIDTH(1), .COUNT(COUNT), .INTERVAL(INTERVAL)) serializer (.*);
  stream_monitor #(.WIDTH(COUNT)) source (
      .clk, .rst, .valid(in_valid), .data(in_data), .data_valid(push),
      .hold_violation(input_hold_violation));
  stream_monitor sink (
      .clk, .rst, .valid(out_valid), .data(out_data), .data_valid(pop), .hold_violation);
  scoreboard #(.MAX_PUSH_COUNT(COUNT), .TIMEOUT_CYCLES(INTERVAL + 1)) words (
      .clk, .rst, .push_count(push ? 4'(COUNT) : 4'd0), .push_words(in_data), .out_valid(pop), .pop,
      .out_word(out_data), .occupancy());

  logic [3:0] busy_cycles;
  always_ff @(posedge clk)
    busy_cycles <= rst ? 0 : in_valid ? COUNT * INTERVAL - 1 : busy_cycles - (busy_cycles != 0);
  always_comb begin
    assume (!input_hold_violation && !(in_valid && busy_cycles != 0));
    hold_between_beats: assert (!hold_violation);
  end
endmodule

// Each line of one-beat items gives OUTPUT_COUNT zero-padded windows, for any input timing.
module prove_sliding_window #(
    parameter int LINE_LENGTH = 4, TAP_COUNT = 3, FIRST_POSITION = 1, STRIDE = 1, OUTPUT_COUNT = 4
) (
    input wire clk, rst, in_valid, in_data
);
  wire out_valid, push, pop, hold_violation;
  wire [TAP_COUNT-1:0] out_data;
  tritflow_sliding_window #(
      .WIDTH(1), .LINE_LENGTH(LINE_LENGTH), .TAP_COUNT(TAP_COUNT), .FIRST_POSITION(FIRST_POSITION),
      .STRIDE(STRIDE), .OUTPUT_COUNT(OUTPUT_COUNT)
  ) sliding_window (.in_pad(1'b0), .out_pad(), .*);
  stream_monitor source (
      .clk, .rst, .valid(in_valid), .data(in_data), .data_valid(push), .hold_violation());
  stream_monitor #(.WIDTH(TAP_COUNT)) sink (
      .clk, .rst, .valid(out_valid), .data(out_data), .data_valid(pop), .hold_violation);

  // Reference model: a window is pushed with the last of its items that lie inside the line.
  logic [2:0] position;
  logic [LINE_LENGTH-1:0] line_q, line;
  logic [OUTPUT_COUNT*TAP_COUNT-1:0] windows;
  logic [3:0] pushed_count, complete_count;
  always_comb begin
    {line, pushed_count, complete_count} = {line_q, 8'd0};
    for (int i = 0; i < LINE_LENGTH; i++) if (i == position) line[i] = in_data;
    for (int i = 0; i < OUTPUT_COUNT; i++) begin
      windows[i*TAP_COUNT+:TAP_COUNT] =
          32'({line, (TAP_COUNT - 1)'(0)}) >> FIRST_POSITION + i * STRIDE;
      if (FIRST_POSITION + i * STRIDE < position) pushed_count++;
      else if (FIRST_POSITION + i * STRIDE == position || position == LINE_LENGTH - 1)
        complete_count++;
    end
  end
  always_ff @(posedge clk) begin
    position <= rst || (push && position == LINE_LENGTH - 1) ? 0 : position + push;
    line_q   <= line;
  end

  scoreboard #(.WIDTH(TAP_COUNT), .MAX_PUSH_COUNT(OUTPUT_COUNT), .TIMEOUT_CYCLES(STRIDE)) order (
      .clk, .rst, .push_count(push ? complete_count : 4'd0),
      .push_words(windows >> pushed_count * TAP_COUNT), .out_valid(pop), .pop, .out_word(out_data),
      .occupancy());
  always_comb hold_between_beats: assert (!hold_violation);
endmodule
