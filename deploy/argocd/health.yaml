# kubectl patch configmap argocd-cm -n argocd --type merge --patch-file health.yaml
data:
  resource.customizations.health.berth.dev_ClusterPolicy: &ready |
    local status = obj.status or {}
    local ready = (status.conditions or {})[1]
    if ready == nil or (status.observedGeneration or obj.metadata.generation) ~= obj.metadata.generation then
      return {status = "Progressing", message = "berth has not seen this spec yet"}
    end
    local candidate = status.candidate or {}
    if ready.reason == "Disabled" then
      return {status = "Suspended", message = ready.message}
    elseif ready.status ~= "True" or ready.reason == "NoWebhook" then
      return {status = "Degraded", message = ready.message}
    elseif candidate.phase == "Withdrawn" or candidate.phase == "NotReady" then
      return {status = "Degraded", message = "its candidate does not run: " .. (candidate.message or "")}
    elseif candidate.phase == "Loading" then
      return {status = "Progressing", message = "its candidate is being loaded"}
    end
    return {status = "Healthy", message = ready.message or status.override}
  resource.customizations.health.berth.dev_Policy: *ready
  resource.customizations.health.berth.dev_Tenant: *ready
  resource.customizations.health.berth.dev_PrivacyBudget: *ready
  resource.customizations.health.berth.dev_Task: |
    local status = obj.status or {}
    local health = {
      Succeeded = "Healthy", Suspended = "Suspended", Stopped = "Suspended", Failed = "Degraded", Unknown = "Unknown",
    }
    return {status = health[status.phase or ""] or "Progressing", message = status.message}
  resource.customizations.health.berth.dev_MemberCluster: |
    if obj.status == nil then
      return {status = "Progressing", message = "berth has not asked it yet"}
    end
    return {status = obj.status.reachable and "Healthy" or "Degraded", message = obj.status.message}
