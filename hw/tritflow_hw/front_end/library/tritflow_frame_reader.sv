// Reads each frame of the column buffer three times, row by row, in four cycles per pixel.
//
// The first pass finds the peak, and the reference: the largest level less its row's threshold.
// The second counts the pixels below the reference against the others, which gives `active`.
// The third outputs bytes, with the peak at 255. The next frame starts after `result_done`, so
// `active` holds for as long as this frame's logits leave.
`default_nettype none

module tritflow_frame_reader #(
    parameter int ROW_COUNT       = 64,
    parameter int COLUMN_COUNT    = 64,
    parameter int ROW_WIDTH       = 6,
    parameter int SLOT_WIDTH      = 7,
    parameter int FRACTION_WIDTH  = 4,
    parameter int MIN_NOISE_LEVEL = 8192
) (
    input  wire                   clk,
    input  wire                   rst,
    input  wire                   frame_available,
    input  wire                   read_ready,
    output logic [ ROW_WIDTH-1:0] read_row,
    output logic [SLOT_WIDTH-1:0] read_column,
    input  wire  [          15:0] read_level,
    output wire                   release_frame,
    output logic                  out_valid,
    input  wire                   out_ready,
    output logic [           7:0] out_data,
    output logic                  out_last,
    output logic                  active,
    input  wire                   result_done
);
  /* verilator lint_off GENUNNAMED */
  if (ROW_COUNT < 1) $error("ROW_COUNT must be at least 1");
  if (COLUMN_COUNT < 1) $error("COLUMN_COUNT must be at least 1");
  if (ROW_WIDTH < 1) $error("ROW_WIDTH must be at least 1");
  if (ROW_WIDTH < $clog2(ROW_COUNT)) $error("ROW_WIDTH must be at least $clog2(ROW_COUNT)");
  if (SLOT_WIDTH < 1) $error("SLOT_WIDTH must be at least 1");
  if (SLOT_WIDTH < $clog2(COLUMN_COUNT)) $error("SLOT_WIDTH must be at least $clog2(COLUMN_COUNT)");
  if (FRACTION_WIDTH < 0) $error("FRACTION_WIDTH must be at least 0");
  if (MIN_NOISE_LEVEL < 0 || MIN_NOISE_LEVEL > 65535)
    $error("MIN_NOISE_LEVEL must be from 0 to 65535");
  /* verilator lint_on GENUNNAMED */

  localparam int BALANCE_WIDTH = $clog2(ROW_COUNT * COLUMN_COUNT + 1) + 1;

  logic [3:0] pass_q;  // One-hot: peak, count, output and release. Zero while idle.
  logic [2:0] stage_q;  // One-hot: load, subtract and update.
  logic pending_q, requesting_q, is_last_column_q;
  logic [15:0] level_q, peak_q, reference_q;
  logic [16:0] depth_q, excess_q;
  logic [BALANCE_WIDTH-1:0] balance_q;
  wire [9:0] threshold;

  wire is_idle = pass_q == '0;
  wire start = is_idle && frame_available && !pending_q;
  wire is_silent = level_q[15:13] == '0;
  wire is_below = excess_q[16] || excess_q[15:0] < reference_q;
  wire is_counted = !is_silent || 3'(read_column) == '0;
  wire pixel_done = out_valid ? out_ready : stage_q[2] && !pass_q[2];
  wire row_done = pixel_done && is_last_column_q;
  wire pass_done = pixel_done && out_last;
  wire [16:0] halves = {depth_q[15:0], 1'b0} >> FRACTION_WIDTH;
  wire [8:0] steps = {1'b0, halves[8:1]} + 9'(halves[0]);

  assign release_frame = pass_q[3] && read_ready;

  tritflow_threshold_rom thresholds (
      .clk, .read(1'b1), .address({pass_q[0], read_row}), .data(threshold));

  always_ff @(posedge clk) begin
    if (rst || release_frame) pass_q <= '0;
    else if (start || pass_done) pass_q <= {pass_q[2:0], is_idle};
    pending_q <= !rst && (start || (pending_q && !result_done));
    requesting_q <= !rst
        && (start || (pixel_done && !(out_last && pass_q[2])) || (requesting_q && !read_ready));
    stage_q   <= rst ? '0 : {stage_q[1:0], requesting_q && read_ready};
    out_valid <= !rst && (out_valid ? !out_ready : stage_q[2] && pass_q[2]);

    if (rst || row_done) read_column <= '0;
    else if (pixel_done) read_column <= read_column + 1'b1;
    if (rst || pass_done) read_row <= '0;
    else if (row_done) read_row <= read_row + 1'b1;
    is_last_column_q <= read_column == SLOT_WIDTH'(COLUMN_COUNT - 1);
    out_last         <= is_last_column_q && read_row == ROW_WIDTH'(ROW_COUNT - 1);

    if (stage_q[0]) level_q <= read_level;
    depth_q  <= {1'b0, peak_q} - {1'b0, level_q};
    excess_q <= {1'b0, level_q} - {1'b0, threshold, 6'b0};
    out_data <= is_silent || steps[8] || halves[16:9] != '0 ? '0 : ~steps[7:0];

    if (is_idle) begin
      {peak_q, reference_q, balance_q} <= '0;
    end else if (stage_q[2]) begin
      if (depth_q[16]) peak_q <= level_q;
      if (pass_q[0] && !is_below) reference_q <= excess_q[15:0];
      if (pass_q[1] && is_counted) balance_q <= balance_q + {{(BALANCE_WIDTH - 1) {!is_below}}, 1'b1};
    end
    if (rst) active <= 1'b0;
    else if (pass_q[2])
      active <= !balance_q[BALANCE_WIDTH-1] && reference_q[15:6] >= 10'(MIN_NOISE_LEVEL >> 6);
  end
endmodule

`default_nettype wire
