// Converts AXI-Stream bytes to the first layer's stream. Only this block applies backpressure.
//
// A frame is LINE_COUNT lines of LINE_LENGTH little-endian words of WORD_WIDTH bits. Each step
// outputs ELEMENT_COUNT of them (fewer at the end of a line), saturated by tritflow_input_saturator
// and encoded as value - OFFSET. Steps are at least INTERVAL cycles apart (LAST_INTERVAL between
// frames), and a frame starts only while fewer than MAX_FRAMES are in flight, so no downstream
// buffer can overflow. Latency is 1 cycle. out_data is held until the next beat.
//
// Each frame sends one frame_status word to tritflow_output_port. A frame truncated by TLAST is
// dropped: its remaining steps run without input, so that every layer ends it in the normal state.
`default_nettype none

module tritflow_input_port #(
    parameter int BYTES_PER_BEAT = 1,
    parameter int WORD_WIDTH     = 8,
    parameter int ELEMENT_COUNT  = 1,
    parameter int LINE_LENGTH    = 4,
    parameter int LINE_COUNT     = 1,
    parameter int ELEMENT_WIDTH  = 8,
    parameter int OFFSET         = 0,
    parameter int MIN_VALUE      = 0,
    parameter int MAX_VALUE      = 255,
    parameter bit BIPOLAR        = 1'b0,
    parameter int INTERVAL       = 1,
    parameter int LAST_INTERVAL  = INTERVAL,
    parameter int MAX_FRAMES     = 2
) (
    input  wire                                    clk,
    input  wire                                    aresetn,
    input  wire  [           8*BYTES_PER_BEAT-1:0] s_axis_tdata,
    input  wire                                    s_axis_tvalid,
    output logic                                   s_axis_tready,
    input  wire                                    s_axis_tlast,
    output logic                                   out_valid,
    output logic [ELEMENT_COUNT*ELEMENT_WIDTH-1:0] out_data,
    output logic                                   frame_status_valid,
    output logic                                   frame_status_last,
    output logic                                   frame_status_dropped,
    input  wire                                    frame_retired
);
  /* verilator lint_off GENUNNAMED */
  if (BYTES_PER_BEAT != 2 ** $clog2(BYTES_PER_BEAT))
    $error("BYTES_PER_BEAT must be a power of two");
  if (WORD_WIDTH < 1 || 8 * BYTES_PER_BEAT % WORD_WIDTH != 0)
    $error("WORD_WIDTH must divide 8 * BYTES_PER_BEAT");
  if (ELEMENT_COUNT < 1 || ELEMENT_COUNT > 8 * BYTES_PER_BEAT / WORD_WIDTH)
    $error("ELEMENT_COUNT must be from 1 to 8 * BYTES_PER_BEAT / WORD_WIDTH");
  if (LINE_LENGTH < 1) $error("LINE_LENGTH must be at least 1");
  if (LINE_COUNT < 1) $error("LINE_COUNT must be at least 1");
  if (ELEMENT_WIDTH < 1) $error("ELEMENT_WIDTH must be at least 1");
  if (MIN_VALUE > MAX_VALUE) $error("MIN_VALUE must be at most MAX_VALUE");
  if (INTERVAL < 1) $error("INTERVAL must be at least 1");
  if (LAST_INTERVAL < 1) $error("LAST_INTERVAL must be at least 1");
  if (MAX_FRAMES < 1) $error("MAX_FRAMES must be at least 1");
  /* verilator lint_on GENUNNAMED */

  localparam int BEAT_WIDTH = 8 * BYTES_PER_BEAT;
  localparam int WORDS_PER_BEAT = BEAT_WIDTH / WORD_WIDTH;
  localparam int CODE_WIDTH = ELEMENT_WIDTH <= 2 ? 2 : 2 ** $clog2(ELEMENT_WIDTH);
  localparam int BEATS_PER_FRAME = (LINE_COUNT * LINE_LENGTH + WORDS_PER_BEAT - 1) / WORDS_PER_BEAT;
  localparam int STEPS_PER_LINE = (LINE_LENGTH + ELEMENT_COUNT - 1) / ELEMENT_COUNT;
  localparam int IN_FLIGHT_WIDTH = $clog2(MAX_FRAMES + 2);
  localparam bit IS_ALIGNED =
      ELEMENT_COUNT == WORDS_PER_BEAT && (LINE_COUNT == 1 || LINE_LENGTH % WORDS_PER_BEAT == 0);

  logic rst;
  always_ff @(posedge clk) rst <= !aresetn;

  logic step_without_input_q, dropping_q;
  wire accept = s_axis_tvalid && s_axis_tready;
  wire step = accept || step_without_input_q;
  wire needs_beat, needs_beat_d, last_beat, last_step, ready_d;
  wire [CODE_WIDTH*ELEMENT_COUNT-1:0] step_codes;

  logic [BEAT_WIDTH-1:0] beat_q;
  always_ff @(posedge clk) if (accept) beat_q <= s_axis_tdata;

  // Words are encoded first, so that the gearbox shifts only the bits of their codes.
  wire [CODE_WIDTH*WORDS_PER_BEAT-1:0] codes;
  for (genvar word = 0; word < WORDS_PER_BEAT; word++) begin : g_word
    wire signed [WORD_WIDTH:0] value;
    tritflow_input_saturator #(
        .WIDTH(WORD_WIDTH), .MIN_VALUE(MIN_VALUE), .MAX_VALUE(MAX_VALUE), .BIPOLAR(BIPOLAR)
    ) saturator (
        .in_word(beat_q[WORD_WIDTH*word+:WORD_WIDTH]), .value);
    assign codes[CODE_WIDTH*word+:CODE_WIDTH] = CODE_WIDTH'(32'(value) - OFFSET);
  end

  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(BEATS_PER_FRAME)) beat_counter (
      .clk, .rst, .step(step && needs_beat), .index(), .last(last_beat), .last_d());
  tritflow_rate_limiter #(.INTERVAL(INTERVAL), .LAST_INTERVAL(LAST_INTERVAL)) rate_limiter (
      .clk, .rst, .fire(step), .last(last_step), .ready(), .ready_d);

  if (IS_ALIGNED) begin : g_aligned
    assign {needs_beat, needs_beat_d, last_step, step_codes} = {2'b11, last_beat, codes};
  end else begin : g_gearbox
    // A step consumes the residual words of the previous beat, and a new beat if they are too few.
    localparam int RESIDUE_WIDTH = $clog2(WORDS_PER_BEAT);
    localparam logic [RESIDUE_WIDTH:0] STEP_SIZE = (RESIDUE_WIDTH + 1)'(ELEMENT_COUNT);
    localparam logic [RESIDUE_WIDTH:0] LAST_STEP_SIZE =
        (RESIDUE_WIDTH + 1)'(LINE_LENGTH - (STEPS_PER_LINE - 1) * ELEMENT_COUNT);

    wire last_in_line, last_in_line_d;
    tritflow_counter #(.COUNT(STEPS_PER_LINE)) line_counter (
        .clk, .rst, .step, .index(), .last(last_in_line), .last_d(last_in_line_d));
    tritflow_counter #(.COUNT(LINE_COUNT * STEPS_PER_LINE)) step_counter (
        .clk, .rst, .step, .index(), .last(last_step), .last_d());

    logic needs_beat_q;
    logic [RESIDUE_WIDTH-1:0] residue_q, previous_residue_q;
    logic [CODE_WIDTH*WORDS_PER_BEAT-1:CODE_WIDTH] previous_codes_q;
    wire [RESIDUE_WIDTH-1:0] residue_d = !step ? residue_q
        : last_step ? '0 : residue_q - RESIDUE_WIDTH'(last_in_line ? LAST_STEP_SIZE : STEP_SIZE);
    assign needs_beat   = needs_beat_q;
    assign needs_beat_d = {1'b0, residue_d} < (last_in_line_d ? LAST_STEP_SIZE : STEP_SIZE);

    always_ff @(posedge clk) begin
      residue_q          <= rst ? '0 : residue_d;
      needs_beat_q       <= rst || needs_beat_d;
      previous_residue_q <= residue_q;
      if (step) previous_codes_q <= codes[CODE_WIDTH*WORDS_PER_BEAT-1:CODE_WIDTH];
    end
    assign step_codes = (CODE_WIDTH * ELEMENT_COUNT)'(
        {codes, previous_codes_q} >> {~previous_residue_q, {$clog2(CODE_WIDTH){1'b0}}});
  end
  /* verilator lint_on PINCONNECTEMPTY */

  // A frame is in flight from its last step until its logits leave the output FIFO. If no logit
  // depends on the last pixels, the logits can leave first, and the count is then briefly -1.
  logic [IN_FLIGHT_WIDTH-1:0] in_flight_q;
  wire frame_end = step && last_step;
  wire full_d = frame_end == frame_retired ? in_flight_q == IN_FLIGHT_WIDTH'(MAX_FRAMES)
      : frame_end && in_flight_q == IN_FLIGHT_WIDTH'(MAX_FRAMES - 1);
  wire dropping_d = !frame_end && (dropping_q || (accept && s_axis_tlast && !last_beat));
  wire step_enable_d = ready_d && !full_d;
  wire needs_input_d = needs_beat_d && !dropping_d;

  always_ff @(posedge clk) begin
    if (rst) in_flight_q <= '0;
    else if (frame_end != frame_retired)
      in_flight_q <= in_flight_q + (frame_retired ? '1 : IN_FLIGHT_WIDTH'(1));
    s_axis_tready        <= aresetn && !rst && step_enable_d && needs_input_d;
    step_without_input_q <= !rst && step_enable_d && !needs_input_d;
    dropping_q           <= !rst && dropping_d;
    out_valid            <= !rst && step;
    frame_status_valid   <= !rst && accept && (s_axis_tlast || last_beat);
    frame_status_last    <= s_axis_tlast;
    frame_status_dropped <= !last_beat;
  end

  for (genvar element = 0; element < ELEMENT_COUNT; element++) begin : g_element
    always_ff @(posedge clk) begin
      if (out_valid)
        out_data[element*ELEMENT_WIDTH+:ELEMENT_WIDTH] <=
            ELEMENT_WIDTH'(step_codes >> CODE_WIDTH * element);
    end
  end
endmodule

`default_nettype wire
