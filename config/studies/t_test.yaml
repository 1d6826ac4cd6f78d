title: Do chicks fed casein weigh more or less than those fed soybean?
data: ../data/chicks.sav
test: {t: weight ~ feed}
