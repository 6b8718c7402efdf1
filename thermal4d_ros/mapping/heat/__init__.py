"""How the temperature of surfaces changes, and how the air dims them."""
