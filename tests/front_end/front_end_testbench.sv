// Sends samples.hex to the front end, after a reset of one cycle, and prints its first frame.
module front_end_testbench;
  parameter int SAMPLE_COUNT = 1;

  logic clk = 0, rst = 1;
  logic [31:0] samples[SAMPLE_COUNT];
  int index = 0;
  wire ready, overrun, valid, last, active;
  wire [7:0] data;

  tritflow_front_end front_end (
      .clk, .rst, .s_axis_tdata(samples[index]), .s_axis_tvalid(index < SAMPLE_COUNT),
      .s_axis_tready(ready), .overrun, .pixel_valid(valid), .pixel_ready(1'b1), .pixel_data(data),
      .pixel_last(last), .active, .result_done(1'b0));

  initial $readmemh("samples.hex", samples);
  initial #200000 $finish(0);
  always #1 clk = !clk;
  always @(posedge clk) begin
    rst <= 0;
    if (!rst && ready && index < SAMPLE_COUNT) index <= index + 1;
    if (!rst && valid !== 1'b0) $display("%0d", data);
    if (!rst && valid && last) begin
      $display("%0d", active);
      $finish(0);
    end
  end
endmodule
