"""RTL generation: hand-written modules from library/, and generated ones from templates/."""
