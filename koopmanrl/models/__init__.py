"""The learnt model: choosing it, stepping it, its noise, its region, its equilibrium and its forecasts."""
