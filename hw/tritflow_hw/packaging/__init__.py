"""What an FPGA team needs around a build's RTL: names, headers, IP descriptions and a testbench."""
