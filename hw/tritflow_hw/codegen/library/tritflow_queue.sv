// The storage of a FIFO. A beat is `available` 1 cycle after its write. `pop` outputs it 1 cycle
// later, and out_data is held until the next beat.
//
// There is no full flag. The queue holds DEPTH - 1 beats, and the compiler sets DEPTH above the
// maximum occupancy.
`default_nettype none

module tritflow_queue #(
    parameter int WIDTH     = 8,
    parameter int DEPTH     = 4,
    parameter bit BLOCK_RAM = 1'b0
) (
    input  wire              clk,
    input  wire              rst,
    input  wire              in_valid,
    input  wire  [WIDTH-1:0] in_data,
    output wire              available,
    input  wire              pop,
    output logic             out_valid,
    output wire  [WIDTH-1:0] out_data
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (DEPTH < 2) $error("DEPTH must be at least 2");
  /* verilator lint_on GENUNNAMED */

  localparam int ADDRESS_WIDTH = $clog2(DEPTH);

  wire [ADDRESS_WIDTH-1:0] write_pointer, read_pointer;
  assign available = write_pointer != read_pointer;

  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(DEPTH)) write_counter (
      .clk, .rst, .step(in_valid), .index(write_pointer), .last(), .last_d());
  tritflow_counter #(.COUNT(DEPTH)) read_counter (
      .clk, .rst, .step(pop), .index(read_pointer), .last(), .last_d());
  /* verilator lint_on PINCONNECTEMPTY */

  logic write_q;
  logic [ADDRESS_WIDTH-1:0] write_address_q, read_address_q;
  always_ff @(posedge clk) begin
    write_q         <= in_valid;
    write_address_q <= write_pointer;
    read_address_q  <= read_pointer;
    out_valid       <= !rst && pop;
  end

  tritflow_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .BLOCK_RAM(BLOCK_RAM)) ram (
      .clk, .write(write_q), .write_address(write_address_q), .write_data(in_data),
      .read(out_valid), .clear(1'b0), .read_address(read_address_q), .read_data(out_data));

`ifndef SYNTHESIS
  tritflow_overflow_check #(.CAPACITY(DEPTH - 1)) check (.clk, .rst, .push(in_valid), .pop);
`endif
endmodule

`default_nettype wire
