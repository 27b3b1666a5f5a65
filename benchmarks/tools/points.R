# Point estimates by R's packages: Rscript benchmarks/tools/points.R PACKAGE FOLDER
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
in_folder <- function(name) file.path(arguments[2], name)
suppressMessages(library(package, character.only = TRUE))
train <- read.csv(in_folder("train.csv"))

fits <- list(
  lme4 = function() lmer(response ~ Days + (Days | Subject), train),
  nlme = function() lme(response ~ day, train, ~ 1 | id, correlation = corCAR1(0.99, ~ day | id)),
  mgcv = function() {
    gam(response ~ s(lon, lat) + s(b.depth) + s(temp.20m) + offset(log(net.area)), nb(), train, method = "REML")
  }
)
seconds <- system.time(fit <- fits[[package]](), gcFirst = FALSE)[["elapsed"]]

result <- data.frame(seconds = seconds)
if (package == "mgcv") {
  test <- read.csv(in_folder("test.csv"))
  means <- predict(fit, test, type = "response")
  densities <- dnbinom(test$response, size = fit$family$getTheta(TRUE), mu = means, log = TRUE)
  result <- data.frame(seconds = seconds, log_density = as.vector(densities))
}
write.csv(result, in_folder("result.csv"), row.names = FALSE)
