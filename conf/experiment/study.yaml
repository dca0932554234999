# @package _global_
# The CPU grid of the 2019 study: 960 cells, and many hours.
defaults:
  - override /shape: study
measure:
  samples: 30
hydra:
  sweeper:
    params:
      model: >-
        bert-base-cased,distilbert-base-uncased,roberta-base,gpt2,distilgpt2,openai-gpt,
        xlnet-base-cased,xlm-mlm-en-2048,transfo-xl-wt103,ctrl
      framework: torch,tf
      accelerator: none,torchscript,xla
