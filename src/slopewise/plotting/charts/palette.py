"""The colors of every figure and page. The hues are Okabe and Ito's colorblind-safe palette."""

BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
ORANGE = "#e69f00"
SKY = "#56b4e9"
SERIES_COLORS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)

INK = "#1f2933"
MUTED = "#5f6b78"
FAINT = "#a9b4c0"
GRID = "#e8ebef"
PAPER = "#ffffff"
