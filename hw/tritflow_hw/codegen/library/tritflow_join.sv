// Reads OPERAND_COUNT instances of tritflow_queue in step. A beat fires once its operands are all
// available, and out_valid follows 1 cycle later, together with the queues' own.
//
// A frame is ROW_COUNT x COLUMN_COUNT pixels of FOLD_COUNT beats. The next beat fires no sooner
// than FOLD_INTERVAL cycles later, or PIXEL_INTERVAL, ROW_INTERVAL or FRAME_INTERVAL after the last
// beat of a pixel, row or frame. So beats are never closer together than scheduled, whichever
// operand is late. The first beat after a reset waits START_DELAY cycles, until its scheduled
// cycle, so that the first frame has the same latency as those that follow it back to back.
//
// Every beat reads every queue, unless SEQUENTIAL. Then a beat reads one queue, and queue i
// supplies each pixel's folds up to the 32-bit field i of LAST_FOLDS.
`default_nettype none

module tritflow_join #(
    parameter int                          OPERAND_COUNT  = 2,
    parameter int                          ROW_COUNT      = 1,
    parameter int                          COLUMN_COUNT   = 1,
    parameter int                          FOLD_COUNT     = 1,
    parameter int                          FOLD_INTERVAL  = 1,
    parameter int                          PIXEL_INTERVAL = 1,
    parameter int                          ROW_INTERVAL   = 1,
    parameter int                          FRAME_INTERVAL = 1,
    parameter int                          START_DELAY    = 0,
    parameter bit                          SEQUENTIAL     = 1'b0,
    parameter logic [32*OPERAND_COUNT-1:0] LAST_FOLDS     = '0
) (
    input  wire                      clk,
    input  wire                      rst,
    input  wire  [OPERAND_COUNT-1:0] available,
    output wire  [OPERAND_COUNT-1:0] pop,
    output logic                     out_valid
);
  /* verilator lint_off GENUNNAMED */
  if (OPERAND_COUNT < 1) $error("OPERAND_COUNT must be at least 1");
  if (ROW_COUNT < 1) $error("ROW_COUNT must be at least 1");
  if (COLUMN_COUNT < 1) $error("COLUMN_COUNT must be at least 1");
  if (FOLD_COUNT < 1) $error("FOLD_COUNT must be at least 1");
  if (FOLD_INTERVAL < 1) $error("FOLD_INTERVAL must be at least 1");
  if (PIXEL_INTERVAL < 1) $error("PIXEL_INTERVAL must be at least 1");
  if (ROW_INTERVAL < 1) $error("ROW_INTERVAL must be at least 1");
  if (FRAME_INTERVAL < 1) $error("FRAME_INTERVAL must be at least 1");
  if (START_DELAY < 0) $error("START_DELAY must be at least 0");
  if (SEQUENTIAL && 32'(LAST_FOLDS >> 32 * (OPERAND_COUNT - 1)) != FOLD_COUNT - 1)
    $error("LAST_FOLDS must end with FOLD_COUNT - 1 if SEQUENTIAL");
  /* verilator lint_on GENUNNAMED */

  localparam int FOLD_INDEX_WIDTH = FOLD_COUNT > 1 ? $clog2(FOLD_COUNT) : 1;
  // The bitwise OR of some numbers has as many bits as the largest of them.
  localparam int TIMER_WIDTH = $clog2(
      1 + (FOLD_INTERVAL | PIXEL_INTERVAL | ROW_INTERVAL | FRAME_INTERVAL | START_DELAY));

  logic ready_q, started_q;
  logic [OPERAND_COUNT-1:0] current_operand_q;
  wire [OPERAND_COUNT-1:0] selected = SEQUENTIAL ? current_operand_q : '1;
  wire all_available = &(available | ~selected);
  wire fire = ready_q && all_available;
  assign pop = fire ? selected : '0;

  wire [FOLD_INDEX_WIDTH-1:0] fold_index;
  wire last_fold, last_column, last_row;
  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(FOLD_COUNT)) fold_counter (
      .clk, .rst, .step(fire), .index(fold_index), .last(last_fold), .last_d());
  tritflow_counter #(.COUNT(COLUMN_COUNT)) column_counter (
      .clk, .rst, .step(fire && last_fold), .index(), .last(last_column), .last_d());
  tritflow_counter #(.COUNT(ROW_COUNT)) row_counter (
      .clk, .rst, .step(fire && last_fold && last_column), .index(), .last(last_row), .last_d());
  /* verilator lint_on PINCONNECTEMPTY */

  wire [OPERAND_COUNT-1:0] ends_operand;
  for (genvar operand = 0; operand < OPERAND_COUNT; operand++) begin : g_operand
    assign ends_operand[operand] = fold_index == LAST_FOLDS[32*operand+:FOLD_INDEX_WIDTH];
  end

  wire [TIMER_WIDTH-1:0] idle_cycles = !last_fold ? TIMER_WIDTH'(FOLD_INTERVAL - 1)
      : !last_column ? TIMER_WIDTH'(PIXEL_INTERVAL - 1)
      : !last_row ? TIMER_WIDTH'(ROW_INTERVAL - 1) : TIMER_WIDTH'(FRAME_INTERVAL - 1);
  logic [TIMER_WIDTH-1:0] timer_q;
  always_ff @(posedge clk) begin
    out_valid <= fire;
    if (fire) begin
      timer_q   <= idle_cycles;
      ready_q   <= idle_cycles == 0;
      started_q <= 1'b1;
    end else if (START_DELAY == 0 || started_q || all_available) begin
      timer_q <= timer_q - 1'b1;
      if (timer_q == 1) ready_q <= 1'b1;
    end
    if (fire && |ends_operand)
      current_operand_q <= current_operand_q << 1 | OPERAND_COUNT'(last_fold);
    if (rst) begin
      {out_valid, started_q} <= '0;
      timer_q           <= TIMER_WIDTH'(START_DELAY);
      ready_q           <= START_DELAY == 0;
      current_operand_q <= OPERAND_COUNT'(1);
    end
  end
endmodule

`default_nettype wire
