# Health checks for Argo CD: see docs/gitops.md. They use none of Lua's libraries, which Argo CD leaves closed.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.staticpod.dev_StaticPodSet: &check |
    local status, ready, stalled = obj.status or {}, nil, nil
    for _, condition in ipairs(status.conditions or {}) do
      if condition.observedGeneration == obj.metadata.generation then
        if condition.type == "Ready" then ready = condition end
        if condition.type == "Stalled" then stalled = condition end
      end
    end
    if ready == nil or stalled == nil then
      return {status = "Progressing", message = "the operator has yet to act on the last edit"}
    end
    local held = {
      AwaitingDeletion = true, AwaitingPromotion = true, AwaitingWindow = true,
      Capped = true, Paused = true, Unmanaged = true,
    }
    local health = "Progressing"
    if stalled.status == "True" then
      health = "Degraded"
    elseif ready.status == "True" then
      health = "Healthy"
    elseif held[ready.reason] then
      health = "Suspended"
    end
    -- A pod that stays down, or a certificate that is about to expire, stalls no rollout.
    for _, condition in ipairs(status.conditions) do
      local is_current = condition.observedGeneration == obj.metadata.generation
      if condition.type == "Degraded" and condition.status == "True" and is_current and ready.reason ~= "Publishing" then
        return {status = "Degraded", message = condition.message}
      end
    end
    return {status = health, message = ready.message}
  resource.customizations.health.staticpod.dev_RevisionedDeployment: *check
  resource.customizations.health.staticpod.dev_ControlPlaneSet: *check
