// With sufficient = 1 the same likelihood is evaluated from sufficient statistics, at a cost free of N.
data {
  int N, M, sufficient;
  matrix[(1 - sufficient) * N, M] phi;
  vector[N] y;
  vector[M] omega2, phi_y;
  matrix[M, M] gram;
}
transformed data {
  real y_y = dot_self(y);
}
parameters {
  real<lower=0> amplitude, lengthscale, noise;
  vector[M] z;
}
model {
  vector[M] w = sqrt(2 * pi()) * amplitude * lengthscale * exp(-0.25 * square(lengthscale) * omega2) .* z;
  amplitude ~ lognormal(0, 0.5);
  lengthscale ~ exponential(1);
  noise ~ lognormal(0, 1);
  z ~ std_normal();
  if (sufficient) target += -N * log(noise) - (y_y + dot_product(w, gram * w - 2 * phi_y)) / (2 * square(noise));
  else y ~ normal_id_glm(phi, 0, w, noise);
}
