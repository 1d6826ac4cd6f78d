# Paths are relative to the project. `snakemake --config studies=DIR results=DIR` overrides either.
studies: config/studies
results: results

# Python files whose functions every study may call.
functions: [config/spectrum.py]
