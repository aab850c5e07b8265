// A sliding window along one axis: rows, columns or channels.
//
// The input is lines of LINE_LENGTH items, each of BEATS_PER_ITEM beats. At the OUTPUT_COUNT
// positions FIRST_POSITION + n * STRIDE, the output is the last TAP_COUNT items, oldest in the least
// significant bits, with PAD_VALUE for items outside the line. With REGISTERED, latency is 1 cycle
// and out_data is held until the next beat. Without it, out_data is not padded: out_pad marks the
// taps outside the line, in the cycle of out_valid. The next window can then pad them in its own
// registers, if its items are one beat: in_pad marks each of the PART_COUNT parts of its input.
//
// Positions past the end of a line form the flush. The flush needs no input, so a frame never waits
// for the next frame; meanwhile the next line fills the taps that the flush no longer reads. The
// flush runs at the input's maximum rate (INTERVAL, and GROUP_INTERVAL after every GROUP_SIZE
// beats), so the input cannot overtake it.
`default_nettype none

module tritflow_sliding_window #(
    parameter int               WIDTH          = 8,
    parameter int               BEATS_PER_ITEM = 1,
    parameter int               LINE_LENGTH    = 4,
    parameter int               TAP_COUNT      = 3,
    parameter int               FIRST_POSITION = 1,
    parameter int               STRIDE         = 1,
    parameter int               OUTPUT_COUNT   = 4,
    parameter logic [WIDTH-1:0] PAD_VALUE      = '0,
    parameter logic [WIDTH-1:0] LAST_PAD_MASK  = '0,  // Bits of a line's last item that are padding
    parameter int               INTERVAL       = 1,
    parameter int               GROUP_SIZE     = 1,
    parameter int               GROUP_INTERVAL = INTERVAL,
    parameter int               PART_COUNT     = 1,
    parameter bit               REGISTERED     = 1'b1,
    parameter bit               BLOCK_RAM      = 1'b0
) (
    input  wire                       clk,
    input  wire                       rst,
    input  wire                       in_valid,
    input  wire [          WIDTH-1:0] in_data,
    input  wire [     PART_COUNT-1:0] in_pad,
    output wire                       out_valid,
    output wire [      TAP_COUNT-1:0] out_pad,
    output wire [TAP_COUNT*WIDTH-1:0] out_data
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (BEATS_PER_ITEM < 1) $error("BEATS_PER_ITEM must be at least 1");
  if (LINE_LENGTH < 1) $error("LINE_LENGTH must be at least 1");
  if (TAP_COUNT < 1) $error("TAP_COUNT must be at least 1");
  if (FIRST_POSITION < 0) $error("FIRST_POSITION must be at least 0");
  if (STRIDE < 1) $error("STRIDE must be at least 1");
  if (OUTPUT_COUNT < 1) $error("OUTPUT_COUNT must be at least 1");
  if (INTERVAL < 1) $error("INTERVAL must be at least 1");
  if (GROUP_SIZE < 1) $error("GROUP_SIZE must be at least 1");
  if (GROUP_INTERVAL < 1) $error("GROUP_INTERVAL must be at least 1");
  if (PART_COUNT < 1 || WIDTH % PART_COUNT != 0) $error("PART_COUNT must divide WIDTH");
  /* verilator lint_on GENUNNAMED */

  localparam int LAST_POSITION = FIRST_POSITION + (OUTPUT_COUNT - 1) * STRIDE;
  localparam int FLUSH_LENGTH = LAST_POSITION < LINE_LENGTH ? 0 : LAST_POSITION - LINE_LENGTH + 1;
  localparam int BEAT_INDEX_WIDTH = BEATS_PER_ITEM > 1 ? $clog2(BEATS_PER_ITEM) : 1;
  localparam int POSITION_WIDTH = LINE_LENGTH > 1 ? $clog2(LINE_LENGTH) : 1;
  localparam int PART_WIDTH = WIDTH / PART_COUNT;
  localparam int PHASE_WIDTH = STRIDE > 1 ? $clog2(STRIDE) : 1;

  /* verilator lint_off PINCONNECTEMPTY */

  // Input position. Tap t holds the item t positions before the current one if in_tap_valid_q[t].
  wire [BEAT_INDEX_WIDTH-1:0] in_beat_index;
  wire [  POSITION_WIDTH-1:0] in_position;
  wire [     PHASE_WIDTH-1:0] in_phase;
  wire last_beat, last_item;
  wire item_end = in_valid && last_beat;
  wire line_end = item_end && last_item;
  tritflow_counter #(.COUNT(BEATS_PER_ITEM)) beat_counter (
      .clk, .rst, .step(in_valid), .index(in_beat_index), .last(last_beat), .last_d());
  tritflow_counter #(.COUNT(LINE_LENGTH)) item_counter (
      .clk, .rst, .step(item_end), .index(in_position), .last(last_item), .last_d());
  tritflow_counter #(.COUNT(STRIDE)) phase_counter (
      .clk, .rst(rst || (LINE_LENGTH % STRIDE != 0 && line_end)), .step(item_end),
      .index(in_phase), .last(), .last_d());

  logic [TAP_COUNT-1:0] in_tap_valid_q;
  logic                 past_last_position_q, past_first_position_q;
  always_ff @(posedge clk) begin
    if (rst || line_end) begin
      in_tap_valid_q <= TAP_COUNT'(1);
      {past_first_position_q, past_last_position_q} <= '0;
    end else if (item_end) begin
      in_tap_valid_q <= in_tap_valid_q << 1 | TAP_COUNT'(1);
      if (32'(in_position) == FIRST_POSITION - 1) past_first_position_q <= 1'b1;
      past_last_position_q <= past_last_position_q || in_position == POSITION_WIDTH'(LAST_POSITION);
    end
  end
  // A window that crops the start of a line has no tap for FIRST_POSITION.
  wire reached_first_position =
      FIRST_POSITION < TAP_COUNT ? in_tap_valid_q[FIRST_POSITION%TAP_COUNT] : past_first_position_q;
  wire in_emit = in_valid && in_phase == PHASE_WIDTH'(FIRST_POSITION % STRIDE)
      && (FIRST_POSITION < STRIDE || reached_first_position)
      && (LAST_POSITION + STRIDE >= LINE_LENGTH || !past_last_position_q);

  // Flush position.
  wire                        flush_valid;
  wire                        flush_emit;
  wire [BEAT_INDEX_WIDTH-1:0] flush_beat_index;
  wire [       TAP_COUNT-1:0] flush_tap_valid;
  if (FLUSH_LENGTH == 0) begin : g_no_flush
    assign {flush_valid, flush_emit, flush_beat_index, flush_tap_valid} = '0;
  end else begin : g_flush
    wire [FLUSH_LENGTH-1:0] emit_mask;
    for (genvar step = 0; step < FLUSH_LENGTH; step++) begin : g_step
      localparam int DISTANCE = LINE_LENGTH + step - FIRST_POSITION;
      assign emit_mask[step] = DISTANCE >= 0 && DISTANCE % STRIDE == 0;
    end

    logic [FLUSH_LENGTH-1:0] pending_q, emit_mask_q;
    logic [TAP_COUNT-1:0] tap_valid_q;
    wire ready, last_in_step, last_in_group;
    tritflow_counter #(.COUNT(BEATS_PER_ITEM)) beat_counter (
        .clk, .rst, .step(flush_valid), .index(flush_beat_index), .last(last_in_step), .last_d());
    tritflow_counter #(.COUNT(GROUP_SIZE)) group_counter (
        .clk, .rst, .step(flush_valid), .index(), .last(last_in_group), .last_d());
    tritflow_rate_limiter #(.INTERVAL(INTERVAL), .LAST_INTERVAL(GROUP_INTERVAL)) rate_limiter (
        .clk, .rst, .fire(line_end || flush_valid), .last(line_end || last_in_group),
        .ready, .ready_d());

    always_ff @(posedge clk) begin
      if (line_end) begin
        pending_q   <= '1;
        emit_mask_q <= emit_mask;
        tap_valid_q <= ~({TAP_COUNT{1'b1}} << LINE_LENGTH) << 1;
      end else if (flush_valid && last_in_step) begin
        pending_q   <= pending_q >> 1;
        emit_mask_q <= emit_mask_q >> 1;
        tap_valid_q <= tap_valid_q << 1;
      end
      if (rst) pending_q <= '0;
    end
    assign flush_valid     = pending_q[0] && ready;
    assign flush_emit      = flush_valid && emit_mask_q[0];
    assign flush_tap_valid = pending_q[0] ? tap_valid_q : '0;
  end
  /* verilator lint_on PINCONNECTEMPTY */

  wire unused = &in_pad;
  logic emit_q, last_item_q;
  always_ff @(posedge clk) begin
    emit_q      <= !rst && (in_emit || flush_emit);
    last_item_q <= last_item;
  end
  assign out_valid = REGISTERED ? emit_q : in_emit || flush_emit;

  // Each tap is read in one cycle, and written to the next tap in the following cycle.
  for (genvar tap = 0; tap < TAP_COUNT; tap++) begin : g_tap
    // Such a tap and the previous one are in every flush step together, so its RAM has one address.
    localparam bit IS_SINGLE_PORT = tap > FLUSH_LENGTH && (tap <= LINE_LENGTH || FLUSH_LENGTH == 0);

    /* verilator lint_off UNUSEDSIGNAL */
    wire read = (in_valid && (FLUSH_LENGTH == 0 || in_tap_valid_q[tap]))
        || (flush_valid && flush_tap_valid[tap]);
    logic read_q;
    logic [BEAT_INDEX_WIDTH-1:0] address, address_q;
    /* verilator lint_on UNUSEDSIGNAL */
    logic [WIDTH-1:0] item;

    always_ff @(posedge clk) read_q <= read;
    if (IS_SINGLE_PORT) begin : g_shared_address
      assign address   = g_tap[tap-1].address;
      assign address_q = g_tap[tap-1].address_q;
    end else begin : g_address
      assign address = flush_tap_valid[tap] ? flush_beat_index : in_beat_index;
      always_ff @(posedge clk) address_q <= address;
`ifdef YOSYS
      initial address_q = '0;  // Or Yosys moves this register into a read port, and needs two ports.
`endif
    end

    if (tap == 0) begin : g_input
      assign item = last_item_q ? in_data & ~LAST_PAD_MASK | PAD_VALUE & LAST_PAD_MASK : in_data;
    end else if (BEATS_PER_ITEM == 1) begin : g_register
      // Where this enable equals the output register's, using that signal lets the two merge.
      localparam bit SHARES_OUTPUT_ENABLE =
          tap == FIRST_POSITION + 1 && STRIDE == 1 && OUTPUT_COUNT == LINE_LENGTH;
      wire write = SHARES_OUTPUT_ENABLE ? emit_q : g_tap[tap-1].read_q;
      if (tap == 1) begin : g_padded
        logic [PART_COUNT-1:0] pad_q;
        always_ff @(posedge clk) pad_q <= (SHARES_OUTPUT_ENABLE ? in_emit : in_valid) ? in_pad : '0;
        for (genvar lsb = 0; lsb < WIDTH; lsb = lsb + PART_WIDTH) begin : g_part
          always_ff @(posedge clk) begin
            if (pad_q[lsb/PART_WIDTH]) item[lsb+:PART_WIDTH] <= PAD_VALUE[lsb+:PART_WIDTH];
            else if (write) item[lsb+:PART_WIDTH] <= g_tap[0].item[lsb+:PART_WIDTH];
          end
        end
      end else begin : g_plain
        always_ff @(posedge clk) if (write) item <= g_tap[tap-1].item;
      end
    end else begin : g_line_buffer
      // Distributed RAM is read combinationally from the registered address, which saves a register.
      tritflow_ram #(
          .WIDTH(WIDTH), .DEPTH(BEATS_PER_ITEM), .BLOCK_RAM(BLOCK_RAM), .REGISTERED(BLOCK_RAM)
      ) ram (
          .clk, .write(g_tap[tap-1].read_q), .write_address(g_tap[tap-1].address_q),
          .write_data(g_tap[tap-1].item), .read, .clear(1'b0),
          .read_address(BLOCK_RAM ? address : address_q), .read_data(item));
    end

    // Padding uses the output register's synchronous set and reset, so it costs no logic per bit.
    wire pad = (tap > FIRST_POSITION && in_emit && !in_tap_valid_q[tap])
        || ((tap < FLUSH_LENGTH || tap > LINE_LENGTH) && flush_emit && !flush_tap_valid[tap]);
    assign out_pad[TAP_COUNT-1-tap] = pad;
    if (REGISTERED) begin : g_output_register
      localparam int PAD_WIDTH = tap == 0 ? PART_WIDTH : WIDTH;
      logic [WIDTH-1:0] padded_q;
      for (genvar lsb = 0; lsb < WIDTH; lsb = lsb + PAD_WIDTH) begin : g_part
        logic pad_q;
        always_ff @(posedge clk) begin
          pad_q <= pad || (tap == 0 && in_emit && in_pad[lsb/PART_WIDTH]);
          if (pad_q) padded_q[lsb+:PAD_WIDTH] <= PAD_VALUE[lsb+:PAD_WIDTH];
          else if (emit_q) padded_q[lsb+:PAD_WIDTH] <= item[lsb+:PAD_WIDTH];
        end
      end
      assign out_data[(TAP_COUNT-1-tap)*WIDTH+:WIDTH] = padded_q;
    end else begin : g_output_wire
      assign out_data[(TAP_COUNT-1-tap)*WIDTH+:WIDTH] = item;
    end
  end
endmodule

`default_nettype wire
