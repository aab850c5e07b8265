// Converts the last layer's stream to AXI-Stream logits, each in_data + OFFSET. The FIFO holds all
// MAX_FRAMES frames that can be in flight, so backpressure ends here. Latency is 4 cycles.
//
// A frame's logits wait for its frame_status word. A dropped frame is output as one beat of
// 0x80000000.
//
// With PLANE_COUNT > 1, a frame arrives as pixels of PLANE_COUNT channels and is output channel by
// channel. It is read only when it is complete, which adds LOGIT_COUNT - 1 cycles of latency, and
// DEPTH must be a multiple of LOGIT_COUNT. Otherwise, one extra word distinguishes full from empty.
`default_nettype none

module tritflow_output_port #(
    parameter int WIDTH       = 8,
    parameter int OFFSET      = 0,
    parameter int LOGIT_COUNT = 2,
    parameter int MAX_FRAMES  = 2,
    parameter int PLANE_COUNT = 1,
    parameter int DEPTH       = MAX_FRAMES * LOGIT_COUNT + (PLANE_COUNT > 1 ? 0 : 1),
    parameter bit BLOCK_RAM   = 1'b0
) (
    input  wire              clk,
    input  wire              aresetn,
    input  wire              in_valid,
    input  wire  [WIDTH-1:0] in_data,
    input  wire              frame_status_valid,
    input  wire              frame_status_last,
    input  wire              frame_status_dropped,
    output logic             frame_retired,
    output logic [     31:0] m_axis_tdata,
    output logic             m_axis_tvalid,
    input  wire              m_axis_tready,
    output logic             m_axis_tlast
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1 || WIDTH > 32) $error("WIDTH must be from 1 to 32");
  if (OFFSET != 0 && OFFSET != -(2 ** (WIDTH - 1)))
    $error("OFFSET must be 0 or -(2 ** (WIDTH - 1))");
  if (LOGIT_COUNT < 1) $error("LOGIT_COUNT must be at least 1");
  if (MAX_FRAMES < 1) $error("MAX_FRAMES must be at least 1");
  if (PLANE_COUNT < 1 || LOGIT_COUNT % PLANE_COUNT != 0)
    $error("PLANE_COUNT must divide LOGIT_COUNT");
  if (DEPTH < MAX_FRAMES * LOGIT_COUNT + (PLANE_COUNT > 1 ? 0 : 1))
    $error("DEPTH must be at least MAX_FRAMES * LOGIT_COUNT, plus 1 if PLANE_COUNT is 1");
  if (PLANE_COUNT > 1 && DEPTH % LOGIT_COUNT != 0)
    $error("DEPTH must be a multiple of LOGIT_COUNT if PLANE_COUNT > 1");
  /* verilator lint_on GENUNNAMED */

  localparam int LOGIT_POINTER_WIDTH = $clog2(DEPTH);
  localparam int STATUS_POINTER_WIDTH = $clog2(MAX_FRAMES + 1);
  localparam logic [31:0] DROPPED_FRAME_MARKER = 32'h8000_0000;

  logic rst;
  always_ff @(posedge clk) rst <= !aresetn;

  wire [LOGIT_POINTER_WIDTH-1:0] logit_write_pointer, logit_read_pointer;
  logic [STATUS_POINTER_WIDTH-1:0] status_write_pointer_q, status_read_pointer_q;
  logic write_q, fetched_q, fetched_last_q;
  wire readable, last_logit, last_in_batch, dropped;
  wire [WIDTH-1:0] code;

  wire advance = !m_axis_tvalid || m_axis_tready;
  wire pop = advance && readable && status_write_pointer_q != status_read_pointer_q;

  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(LOGIT_COUNT)) logit_counter (
      .clk, .rst, .step(pop), .index(), .last(last_logit), .last_d());
  tritflow_counter #(.COUNT(DEPTH)) write_counter (
      .clk, .rst, .step(write_q), .index(logit_write_pointer), .last(), .last_d());

  if (PLANE_COUNT == 1) begin : g_sequential
    tritflow_counter #(.COUNT(DEPTH)) read_counter (
        .clk, .rst, .step(pop), .index(logit_read_pointer), .last(), .last_d());
    assign readable = logit_write_pointer != logit_read_pointer;
  end else begin : g_transposed
    wire last_write, last_in_plane, last_frame;
    tritflow_counter #(.COUNT(LOGIT_COUNT)) written_logit_counter (
        .clk, .rst, .step(write_q), .index(), .last(last_write), .last_d());
    tritflow_counter #(.COUNT(LOGIT_COUNT / PLANE_COUNT)) pixel_counter (
        .clk, .rst, .step(pop), .index(), .last(last_in_plane), .last_d());
    tritflow_counter #(.COUNT(DEPTH / LOGIT_COUNT)) frame_counter (
        .clk, .rst, .step(pop && last_logit), .index(), .last(last_frame), .last_d());

    // The next frame's first word, the next channel of the first pixel, or the next pixel.
    wire [LOGIT_POINTER_WIDTH-1:0] stride = LOGIT_POINTER_WIDTH'(
        last_logit ? 1 : last_in_plane ? 1 + PLANE_COUNT - LOGIT_COUNT : PLANE_COUNT);
    logic [LOGIT_POINTER_WIDTH-1:0] read_pointer_q;
    logic [STATUS_POINTER_WIDTH-1:0] written_frame_count_q;
    always_ff @(posedge clk) begin
      if (rst || (pop && last_logit && last_frame)) read_pointer_q <= '0;
      else if (pop) read_pointer_q <= read_pointer_q + stride;
      if (rst) written_frame_count_q <= '0;
      else if (write_q && last_write) written_frame_count_q <= written_frame_count_q + 1'b1;
    end
    assign logit_read_pointer = read_pointer_q;
    assign readable = written_frame_count_q != status_read_pointer_q;
  end
  /* verilator lint_on PINCONNECTEMPTY */

  tritflow_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .BLOCK_RAM(BLOCK_RAM)) logit_ram (
      .clk, .write(write_q), .write_address(logit_write_pointer), .write_data(in_data),
      .read(pop), .clear(1'b0), .read_address(logit_read_pointer), .read_data(code));
  tritflow_ram #(.WIDTH(2), .DEPTH(2 ** STATUS_POINTER_WIDTH)) status_ram (
      .clk, .write(frame_status_valid), .write_address(status_write_pointer_q),
      .write_data({frame_status_last, frame_status_dropped}),
      .read(pop), .clear(1'b0), .read_address(status_read_pointer_q),
      .read_data({last_in_batch, dropped}));

  // OFFSET is 0 or -2**(WIDTH-1), so adding it is at most an MSB inversion and a sign extension.
  wire negative = OFFSET != 0 && !code[WIDTH-1];
  wire [31:0] logit = negative ? 32'(code) | 32'(OFFSET) : 32'(code) & ~(32'(OFFSET));

  always_ff @(posedge clk) begin
    write_q       <= in_valid;
    frame_retired <= pop && last_logit;
    if (frame_status_valid) status_write_pointer_q <= status_write_pointer_q + 1'b1;
    if (pop && last_logit) status_read_pointer_q <= status_read_pointer_q + 1'b1;
    if (advance) begin
      fetched_q      <= pop;
      fetched_last_q <= last_logit;
      m_axis_tvalid  <= fetched_q && (fetched_last_q || !dropped);
    end
    if (advance && fetched_q) begin
      m_axis_tdata <= dropped ? DROPPED_FRAME_MARKER : logit;
      m_axis_tlast <= fetched_last_q && last_in_batch;
    end
    if (rst) begin
      {status_write_pointer_q, status_read_pointer_q} <= '0;
      {write_q, frame_retired, fetched_q} <= '0;
    end
    if (rst || !aresetn) m_axis_tvalid <= 1'b0;
  end

`ifndef SYNTHESIS
  tritflow_overflow_check #(.CAPACITY(PLANE_COUNT > 1 ? DEPTH : DEPTH - 1)) logit_check (
      .clk, .rst, .push(write_q), .pop);
  tritflow_overflow_check #(.CAPACITY(2 ** STATUS_POINTER_WIDTH - 1)) status_check (
      .clk, .rst, .push(frame_status_valid), .pop(pop && last_logit));
`endif
endmodule

`default_nettype wire
