// A ring of spectrogram columns in one single-port RAM, which sums powers as logarithms.
//
// Levels arrive at least 8 cycles apart and hold until the next: two for each row, from the last
// row to the first, TRANSFORM_COUNT times for a column. None may arrive while `full`.
// While `read_ready`, `read_level` gives the addressed pixel of the oldest frame a cycle later,
// and `release_frame` drops STEP columns.
`default_nettype none

module tritflow_column_buffer #(
    parameter int ROW_COUNT       = 64,
    parameter int COLUMN_COUNT    = 64,
    parameter int TRANSFORM_COUNT = 1,
    parameter int STEP            = 32,
    parameter int ROW_WIDTH       = 6,
    parameter int SLOT_WIDTH      = 7
) (
    input  wire                  clk,
    input  wire                  rst,
    input  wire                  in_valid,
    input  wire [          15:0] in_level,
    output wire                  full,
    output wire                  frame_available,
    output wire                  read_ready,
    input  wire [ ROW_WIDTH-1:0] read_row,
    input  wire [SLOT_WIDTH-1:0] read_column,
    output wire [          15:0] read_level,
    input  wire                  release_frame
);
  /* verilator lint_off GENUNNAMED */
  if (ROW_COUNT < 1) $error("ROW_COUNT must be at least 1");
  if (COLUMN_COUNT < 1) $error("COLUMN_COUNT must be at least 1");
  if (ROW_WIDTH < 1) $error("ROW_WIDTH must be at least 1");
  if (ROW_WIDTH < $clog2(ROW_COUNT)) $error("ROW_WIDTH must be at least $clog2(ROW_COUNT)");
  if (SLOT_WIDTH < 1) $error("SLOT_WIDTH must be at least 1");
  if (SLOT_WIDTH < $clog2(COLUMN_COUNT)) $error("SLOT_WIDTH must be at least $clog2(COLUMN_COUNT)");
  if (TRANSFORM_COUNT < 1) $error("TRANSFORM_COUNT must be at least 1");
  if (STEP < 1 || STEP > COLUMN_COUNT) $error("STEP must be from 1 to COLUMN_COUNT");
  /* verilator lint_on GENUNNAMED */

  localparam int TRANSFORM_WIDTH = TRANSFORM_COUNT > 1 ? $clog2(TRANSFORM_COUNT) : 1;

  logic [SLOT_WIDTH-1:0] base_q;
  logic [SLOT_WIDTH:0] fill_q;
  logic [ROW_WIDTH-1:0] row_q;
  logic [TRANSFORM_WIDTH-1:0] transform_q;
  logic [5:0] stage_q;  // One-hot: read, load, subtract, look up, add and write.
  logic is_imaginary_q, is_first_term_q, owns_port_q;
  logic [15:0] stored_q, sum_q;
  logic [11:0] difference_q;
  wire [8:0] gain;

  wire row_done = stage_q[5] && is_imaginary_q;
  wire transform_done = row_done && row_q == '0;
  wire column_done = transform_done && transform_q == TRANSFORM_WIDTH'(TRANSFORM_COUNT - 1);
  wire [SLOT_WIDTH-1:0] slot = base_q + (owns_port_q ? fill_q[SLOT_WIDTH-1:0] : read_column);
  wire [16:0] difference = {1'b0, stored_q} - {1'b0, in_level};
  wire [10:0] distance = difference_q[10:0] ^ {11{difference_q[11]}};

  assign full = fill_q[SLOT_WIDTH];
  assign frame_available = fill_q >= (SLOT_WIDTH + 1)'(COLUMN_COUNT);
  assign read_ready = !owns_port_q;

  tritflow_column_ram ring (
      .clk, .write(stage_q[5]), .address({slot, owns_port_q ? row_q : read_row}),
      .write_data(sum_q), .read_data(read_level));
  // The table's last entry is zero, and stands for every larger distance.
  tritflow_log_add_rom log_add (
      .clk, .read(1'b1), .address(distance[7:0] | {8{is_first_term_q || distance[10:8] != '0}}),
      .data(gain));

  always_ff @(posedge clk) begin
    stage_q         <= rst ? '0 : {stage_q[4:0], in_valid};
    owns_port_q     <= in_valid || stage_q[4];
    is_first_term_q <= !is_imaginary_q && transform_q == '0;
    if (is_first_term_q) stored_q <= '0;
    else if (stage_q[1]) stored_q <= read_level;
    difference_q <= difference[16:5];
    sum_q        <= (difference_q[11] ? in_level : stored_q) + 16'(gain);

    is_imaginary_q <= !rst && (is_imaginary_q ^ stage_q[5]);
    if (rst || transform_done) row_q <= ROW_WIDTH'(ROW_COUNT - 1);
    else if (row_done) row_q <= row_q - 1'b1;
    if (rst || column_done || TRANSFORM_COUNT == 1) transform_q <= '0;
    else if (transform_done) transform_q <= transform_q + 1'b1;
    if (rst) base_q <= '0;
    else if (release_frame) base_q <= base_q + SLOT_WIDTH'(STEP);
    if (rst) fill_q <= '0;
    else if (column_done || release_frame)
      fill_q <= fill_q + (SLOT_WIDTH + 1)'(owns_port_q ? 1 : -STEP);
  end

  wire unused = &difference[4:0];
endmodule

`default_nettype wire
