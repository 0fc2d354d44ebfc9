# Features of the green silhouette. Each label takes the seven that correlate best with it.
preprocess:
  kind: silhouette
  threshold: 20
  fractal: true
head: [linear]
select: 7
ablate: [fractal]
search:
  head: [[linear], [svr], [forest]]
  select: {low: 3, high: 14}
  fractal: [true, false]
